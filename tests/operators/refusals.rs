//! Bad input gets an error that names the cause, and writes nothing.

use std::fmt::Debug;
use std::mem::MaybeUninit;

use onednn::{
    Activation, Arithmetic, Backend, Concat, Context, DataType, Error, Format, Layout, Output,
    Pass, Prelu, Reorder, Result, Softmax, Split, Sum, Tensor, TensorMut, TensorRef,
};
use onednn_test_support::contexts::{CONTEXTS, shared_context};
use onednn_test_support::tensors::{ONES, ones};

#[track_caller]
pub fn assert_says(result: Result<impl Debug>, message: &str) {
    assert_eq!(result.unwrap_err().to_string(), message);
}

/// Gives `call` a 2×3 output on every backend.
#[track_caller]
fn assert_refused(message: &str, call: impl Fn(&Context, &mut TensorMut<'_>) -> Result<()>) {
    for context in CONTEXTS.iter() {
        let mut data = [7.0_f32; 6];
        assert_says(call(context, &mut TensorMut::new(&mut data, &[2, 3]).unwrap()), message);
        assert_eq!(data, [7.0; 6]);
    }
}

#[test]
fn a_bad_axis_is_named_with_the_rank() {
    for axis in [2, -3, isize::MIN, isize::MAX] {
        let message = format!("axis {axis} is out of range for rank 2");
        assert_refused(&message, |context, y| {
            Softmax::new(axis).context(context).forward_in_place(y)
        });
        assert_refused(&message, |context, y| {
            Concat::new(axis).context(context).forward(&[ones(&[2, 3])], y)
        });
        assert_refused(&message, |context, y| {
            Concat::stack(axis).context(context).forward(&[ones(&[3]); 2], y)
        });
    }
    assert_says(Softmax::new(1).apply(ones(&[])), "axis 1 is out of range for rank 0");
    assert_says(Concat::new(0).apply(&[ones(&[])]), "axis 0 is out of range for rank 0");
}

#[test]
fn a_shape_mismatch_names_the_argument_and_both_shapes() {
    let (fits, other) = (ones(&[2, 3]), ones(&[3, 2]));
    let message = |argument: &str, found: &str, expected: &str| {
        format!("shape mismatch: {argument} has dims {found}, expected {expected}")
    };
    assert_refused(&message("y", "[2, 3]", "[3, 2]"), |context, y| {
        Softmax::new(0).context(context).forward(other, y)
    });
    assert_refused(&message("y", "[2, 3]", "[6]"), |context, y| {
        Reorder::new().context(context).forward(ones(&[6]), y)
    });
    assert_refused(&message("dy", "[3, 2]", "[2, 3]"), |context, dx| {
        Activation::Relu.context(context).backward(fits, other, dx)
    });
    assert_refused(&message("term 1", "[3, 2]", "[2, 3]"), |context, sum| {
        Sum::new().context(context).forward(&[fits, other], sum)
    });
    assert_refused(&message("part 1", "[3, 2]", "[2, 2]"), |context, y| {
        Concat::new(1).context(context).forward(&[ones(&[2, 1]), other], y)
    });
    assert_refused(&message("the joined tensor", "[2, 3]", "[2, 6]"), |context, y| {
        Concat::new(1).context(context).forward(&[fits, fits], y)
    });
    assert_refused(&message("slope", "[2]", "[3]"), |context, y| {
        Prelu::new().context(context).forward(fits, ones(&[2]), y)
    });
    assert_refused(&message("d_slope", "[2]", "[3]"), |context, dx| {
        Prelu::new().context(context).backward(fits, ones(&[3]), fits, dx, Output::skip(&[2]))
    });
    // The first part fits, and must still not be written.
    assert_refused(&message("part 1", "[3, 1]", "[2, 1]"), |context, part| {
        Split::new(1)
            .context(context)
            .forward(ones(&[2, 4]), [part.overwrite(), Output::skip(&[3, 1])])
    });
    assert_refused(&message("mask (any dim may be 1)", "[3, 1]", "[2, 3]"), |context, y| {
        Softmax::new(0)
            .mask(TensorRef::new(&[true; 3], &[3, 1])?)
            .context(context)
            .forward_in_place(y)
    });
}

#[test]
fn a_mask_of_another_rank_is_shown_the_dims_that_would_fit() {
    let refusal = |own: &[usize], dims: &[usize]| {
        let mask = TensorRef::new(&[true; 24], own).unwrap();
        Softmax::new(-1).mask(mask).apply(ones(dims)).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(&[2, 4], &[2, 3, 1, 4]),
        "shape mismatch: mask (it has rank 2 and needs rank 4, where any dim may be 1: \
         [2, 1, 1, 4] would fit) has dims [2, 4], expected [2, 3, 1, 4]"
    );
    assert!(refusal(&[2, 3], &[2, 2, 3]).contains(": [1, 2, 3] or [2, 1, 3] would fit"));
    assert!(!refusal(&[5], &[2, 3]).contains("would fit"));
}

#[test]
fn a_float_mask_points_to_the_bias() {
    assert_refused(
        "mask has element type f32, expected bool or u8; floats to add, such as 0 and -inf, go in `bias`",
        |context, y| Softmax::new(0).mask(ones(&[2, 3])).context(context).forward_in_place(y),
    );
}

#[test]
fn operands_that_do_not_broadcast_are_named() {
    assert_refused(
        "shape mismatch: b (dims are matched from the last, and any may be 1) has dims [2], expected [2, 3]",
        |context, y| Arithmetic::add().context(context).forward(ones(&[2, 3]), ones(&[2]), y),
    );
    assert_refused(
        "shape mismatch: a (in place, only b may broadcast) has dims [2, 3], expected [4, 2, 3]",
        |context, a| Arithmetic::add().context(context).forward_in_place(a, ones(&[4, 1, 1])),
    );
    assert_says(
        ones(&[2, 3]).broadcast(&[4, 3]),
        "invalid dims of a broadcast: expected an ending like [2, 3], with any length for a 1, got [4, 3]",
    );
}

#[test]
fn a_view_that_does_not_fit_its_buffer_is_refused() {
    let mut data = [0.0_f32; 6];
    let needs =
        |len| format!("buffer too short: the layout needs {len} elements, the buffer holds 6");
    assert_says(TensorRef::new(&data, &[7]), &needs(7));
    assert_says(TensorMut::strided(&mut data, &[2, 3], &[4, 1]), &needs(7));
    let padded = Layout::new(&[1, 6], Format::Blocked8).unwrap();
    assert_says(TensorRef::with_layout(&data, padded), &needs(8));
    assert_says(
        TensorRef::strided(&data, &[2, 3], &[1]),
        "invalid strides: expected one for each of the dims [2, 3], got [1]",
    );
    assert_says(TensorRef::new(&data, &[1; 13]), "rank 13 is above the limit of 12");
    assert_says(Concat::stack(0).apply(&[ones(&[1; 12])]), "rank 13 is above the limit of 12");
    assert_says(
        Activation::Relu.forward(ones(&[1; 12]), Output::skip(&[1; 13])),
        "rank 13 is above the limit of 12",
    );
}

#[test]
fn sizes_that_overflow_are_refused() {
    const HUGE: usize = 1 << 62;
    let overflows = |result: Result<TensorRef<'_>>| matches!(result, Err(Error::Overflow { .. }));
    assert!(overflows(TensorRef::new(&ONES, &[HUGE, 4])));
    assert!(overflows(TensorRef::new(&ONES, &[HUGE, HUGE, 0])));
    assert!(overflows(TensorRef::strided(&ONES, &[HUGE], &[0])));
    assert!(overflows(TensorRef::strided(&ONES, &[5], &[HUGE])));
    assert!(overflows(TensorRef::strided(&ONES, &[2, 2], &[usize::MAX, 2])));
    assert!(matches!(Layout::new(&[HUGE, 1], Format::Blocked16), Err(Error::Overflow { .. })));
    assert!(matches!(
        Split::new(0).forward(ones(&[1]), [Output::skip(&[usize::MAX])]),
        Err(Error::Overflow { .. })
    ));
    let wide = TensorRef::strided(&[1_u8], &[HUGE], &[0]).unwrap();
    assert!(matches!(Concat::new(0).apply(&[wide; 5]), Err(Error::Overflow { .. })));
    assert!(matches!(wide.to_vec::<u8>(), Err(Error::OutOfMemory { bytes: HUGE, .. })));
    assert!(matches!(Concat::new(0).apply(&[wide]), Err(Error::OutOfMemory { bytes: HUGE, .. })));
}

#[test]
fn an_output_whose_elements_overlap_is_refused() {
    let mut data = [0.0_f32; 64];
    for strides in [[0, 1], [1, 1], [2, 1], [3, 0]] {
        let message = format!(
            "an output's elements may not overlap, but dims [2, 3] have strides {strides:?}"
        );
        assert_says(TensorMut::strided(&mut data, &[2, 3], &strides), &message);
    }
    let rows_share_a_block = Layout::blocked(&[2, 3], &[4, 8], 1, 8).unwrap();
    assert!(matches!(
        TensorMut::with_layout(&mut data, rows_share_a_block),
        Err(Error::Overlap { .. })
    ));
    assert!(matches!(Tensor::zeros(rows_share_a_block, DataType::F32), Err(Error::Overlap { .. })));
}

#[test]
fn a_null_or_misaligned_pointer_is_refused() {
    for pointer in [std::ptr::null(), ONES.as_ptr().cast::<u8>().wrapping_add(1)] {
        // SAFETY: the call refuses both pointers, and nothing reads through them.
        let view =
            unsafe { TensorRef::from_raw_parts(pointer, *ones(&[2]).layout(), DataType::F32) };
        assert!(
            view.unwrap_err()
                .to_string()
                .starts_with("invalid data pointer: expected a non-null address aligned for f32")
        );
    }
}

#[test]
fn a_bad_parameter_is_named_with_its_value() {
    for temperature in [0.0, -1.0, f64::INFINITY, f64::NAN] {
        let message =
            format!("invalid temperature: expected a finite number above 0, got {temperature}");
        assert_refused(&message, |context, y| {
            Softmax::new(0).temperature(temperature).context(context).forward_in_place(y)
        });
    }
    assert_refused(
        "invalid activation: expected a finite slope or scale, got LeakyRelu(NaN)",
        |context, y| Activation::LeakyRelu(f64::NAN).context(context).forward_in_place(y),
    );
    assert_refused("invalid inputs: expected at least one part, got none", |context, y| {
        Concat::new(0).context(context).forward(&[] as &[TensorRef], y)
    });
    assert_says(
        Context::builder().threads(0).build(),
        "invalid thread count: expected 1 to 1024, got 0",
    );
}

#[test]
fn lengths_are_checked_on_every_call() {
    let mut y = Tensor::from_slice(&ONES, &[2, 3]).unwrap();
    let mut run = |lengths: [i32; 2]| {
        let result = Softmax::new(1).lengths(&lengths).forward_in_place(&mut y);
        assert_eq!(y.as_slice::<f32>()?, [1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
        result
    };
    run([1, 0]).unwrap();
    assert_says(run([3, 4]), "invalid lengths: expected values from 0 to 3, got 4");
    assert_says(run([-1, 3]), "invalid lengths: expected values from 0 to 3, got -1");
}

#[test]
fn a_wrong_element_type_is_named_with_those_that_work() {
    let integers = TensorRef::new(&[1; 6], &[2, 3]).unwrap();
    assert_refused("x has element type i32, expected f32, f64, bf16 or f16", |context, y| {
        Softmax::new(0).context(context).forward(integers, y)
    });
    assert_refused("mask has element type i32, expected bool or u8", |context, y| {
        Softmax::new(0).mask(integers).context(context).forward_in_place(y)
    });
    assert_refused(
        "the joined tensor has element type f32, expected i32, as part 0; `Reorder` converts",
        |context, y| Concat::new(0).context(context).forward(&[integers], y),
    );
    assert_says(integers.to_vec::<f32>(), "the tensor has element type i32, expected f32");
}

#[test]
fn a_gradient_that_the_output_cannot_give_is_an_error() {
    for activation in [
        Activation::LeakyRelu(-0.5),
        Activation::Elu(-1.0),
        Activation::Selu,
        Activation::Gelu,
        Activation::Silu,
    ] {
        let message = format!(
            "the gradient of {activation:?} from its output is unsupported; use `backward`, which takes the forward input"
        );
        assert_refused(&message, |context, dy| {
            activation.context(context).backward_from_output_in_place(ones(&[2, 3]), dy)
        });
    }
}

#[test]
fn what_onednn_cannot_do_points_to_the_backend_that_can() {
    let softmax = Softmax::new(0).context(shared_context(Backend::OneDnn));
    assert_says(
        softmax.mask(&[true]).apply(ones(&[4])),
        "on `Backend::OneDnn`, a softmax with a mask or lengths is unsupported; `Backend::Auto` runs it",
    );
    assert!(matches!(softmax.apply([1.0_f64]), Err(Error::Unsupported { .. })));
}

#[test]
fn a_plan_refuses_tensors_that_it_was_not_made_for() {
    let x = ones(&[2, 3]);
    let plan = |context: &Context, y: &mut TensorMut<'_>| {
        Activation::Relu.context(context).plan(Pass::Forward, &[x], &[y.overwrite()])
    };
    let tensor = |dims: &str| format!("Tensor {{ dims: {dims}, format: Plain, type: f32 }}");
    assert_refused(
        &format!(
            "invalid input 0 of the plan: expected {}, got {}",
            tensor("[2, 3]"),
            tensor("[6]")
        ),
        |context, y| plan(context, y)?.run(&[ones(&[6])], &mut [y.overwrite()]),
    );
    assert_refused(
        &format!(
            "invalid output 0 of the plan: expected Overwrite of {0}, got Accumulate of {0}",
            tensor("[2, 3]")
        ),
        |context, y| plan(context, y)?.run(&[x], &mut [y.accumulate()]),
    );
    assert_refused(
        "invalid arguments of the plan: expected 1 inputs and 1 outputs, got 0 and 1",
        |context, y| plan(context, y)?.run(&[], &mut [y.overwrite()]),
    );
    assert_refused("invalid inputs: expected x, dy, got 1 tensors", |context, y| {
        Activation::Relu.context(context).plan(Pass::Backward, &[x], &[y.overwrite()]).map(drop)
    });
    assert_refused(
        "the pass ForwardInPlace is unsupported; this operator has [Forward, Backward]",
        |context, y| {
            Reorder::new()
                .context(context)
                .plan(Pass::ForwardInPlace, &[], &[y.overwrite()])
                .map(drop)
        },
    );
}

#[test]
fn an_in_place_plan_never_reads_uninitialised_memory() {
    let mut initialised = Tensor::from_slice(&ONES, &[4]).unwrap();
    let plan =
        Activation::Relu.plan(Pass::ForwardInPlace, &[], &[initialised.overwrite()]).unwrap();
    let mut memory = [MaybeUninit::<f32>::uninit(); 4];
    let output = Output::uninit(&mut memory, *initialised.layout()).unwrap();
    assert_says(
        plan.run(&[], &mut [output]),
        "invalid in-place tensor: expected initialised memory, got `Output::uninit`",
    );
}

#[test]
fn a_huge_broadcast_is_answered_at_once() -> Result<()> {
    const HUGE: usize = (1 << 62) - 1;
    let x = TensorRef::strided(&[onednn::bf16::ONE], &[HUGE], &[0])?;
    let mut d_slope = Tensor::from_slice(&ONES, &[1])?;
    let prelu = Prelu::new().context(shared_context(Backend::OneDnn));
    let result = prelu.backward(x, ones(&[1]), x, Output::skip(&[HUGE]), &mut d_slope);
    assert!(matches!(result, Err(Error::OutOfMemory { .. })));

    let (empty, lengths) = (ones(&[HUGE / 2, 0]), TensorRef::strided(&[0], &[HUGE / 2], &[0])?);
    Softmax::new(1).lengths(lengths).forward(empty, Output::skip(empty.dims()))
}

#[test]
fn a_slope_of_too_high_a_rank_for_onednn_points_to_the_backend_that_takes_it() {
    let prelu = Prelu::new().context(shared_context(Backend::OneDnn));
    let error = prelu.apply(ones(&[2; 5]), ones(&[2, 1, 2, 1, 2])).unwrap_err();
    assert!(error.to_string().ends_with("is unsupported; `Backend::Auto` runs it"), "{error}");
}
