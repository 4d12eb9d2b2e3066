//! What plans run, and what they say about it.

use onednn::{
    Activation, Backend, Concat, DataType, Format, Input, Layout, Output, Pass, Prelu, Softmax,
    Sum, Tensor, TensorRef,
};
use onednn_catalog::{ACTIVATIONS, Op, Views};
use onednn_test_support::contexts::{CONTEXTS, shared_context};
use onednn_test_support::operators::{Arrangement, Case, Request};
use onednn_test_support::tensors::{forward_plan, zeros};

/// Each pass of the operators that have primitives in oneDNN.
fn cases(dims: &[usize]) -> Vec<Case> {
    let mut operators = vec![Op::sum(3), Op::sum(20), Op::Reorder];
    operators.extend([!0, !0b10, 0].map(Op::prelu));
    operators.extend(ACTIVATIONS.map(Op::Activation));
    for axis in 0..dims.len() {
        operators.extend([
            Op::softmax(axis, false),
            Op::softmax(axis, true),
            Op::concat(axis, &[1, 2]),
        ]);
    }
    operators.iter().flat_map(|op| Case::each_pass(op, dims)).collect()
}

#[test]
fn auto_runs_no_reference_code_and_copies_nothing_for_dense_f32() {
    for dims in
        [&[1, 10][..], &[8, 8, 1], &[130, 300], &[2, 21, 32, 32], &[2, 2, 2, 2, 2, 2, 2, 300]]
    {
        for case in cases(dims) {
            let plan = case.check(shared_context(Backend::Auto)).unwrap();
            assert!(!plan.implementation().contains("ref"), "{case:?}: {plan:?}");
            assert_eq!((plan.copied_size(), plan.reorders()), (0, false), "{case:?}: {plan:?}");
        }
    }
}

#[test]
fn at_no_size_does_auto_let_onednn_run_what_it_gets_wrong() -> onednn::Result<()> {
    let (auto, mut y) = (shared_context(Backend::Auto), vec![0.0_f32; 1 << 22]);
    let x = y.clone();
    for len in (0..=22).map(|bits| 1 << bits) {
        let (x, y) = (x[..len].tensor()?, [(&mut y[..len]).into()]);
        for plan in [
            Softmax::new(0).context(auto).plan(Pass::Forward, &[x], &y)?,
            Activation::Gelu.context(auto).plan(Pass::Forward, &[x], &y)?,
            Activation::Relu.context(auto).plan(Pass::Backward, &[x, x], &y)?,
            Prelu::new().context(auto).plan(Pass::Forward, &[x, x], &y)?,
        ] {
            assert!(plan.implementation().starts_with("native:"), "{len}: {plan:?}");
        }
        let copy = onednn::Reorder::new().context(auto).plan(Pass::Forward, &[x], &y)?;
        assert_eq!(copy.implementation().starts_with("native:"), len < 32 * 1024, "{copy:?}");
    }
    Ok(())
}

#[test]
fn the_onednn_backend_runs_none_of_our_kernels() {
    for case in cases(&[2, 11, 3]) {
        let case = case.arranged(&Arrangement::gapped(), &Arrangement::blocked(8));
        let plan =
            case.request(Request::Accumulate).check(shared_context(Backend::OneDnn)).unwrap();
        let code = plan.implementation();
        assert!(!code.contains("native") && code != "none", "{plan:?}");
    }
}

#[test]
fn operators_on_one_format_neither_reorder_nor_copy() {
    for arrangement in
        [Arrangement::blocked(8), Arrangement::blocked(16), Arrangement::channels_last()]
    {
        for case in [cases(&[2, 48, 4, 5]), cases(&[2, 21, 4, 5])].concat() {
            let case = case.arranged(&arrangement, &arrangement);
            let plan = case.check(shared_context(Backend::Auto)).unwrap();
            assert_eq!((plan.reorders(), plan.copied_size()), (false, 0), "{case:?}: {plan:?}");
        }
    }
}

#[test]
fn a_plan_says_when_it_reorders() {
    let formats = [
        Arrangement::plain(),
        Arrangement::channels_last(),
        Arrangement::blocked(8),
        Arrangement::blocked(16),
    ];
    for op in [
        Op::softmax(2, false),
        Op::Activation(Activation::Relu),
        Op::concat(1, &[1, 1]),
        Op::sum(2),
        Op::Reorder,
    ] {
        for input in &formats {
            for output in &formats {
                let case = Case::new(&op, Pass::Forward, &[2, 64, 3, 3]).arranged(input, output);
                for context in CONTEXTS.iter() {
                    assert_eq!(
                        case.check(context).unwrap().reorders(),
                        input != output,
                        "{case:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_chain_of_new_tensors_keeps_its_format() -> onednn::Result<()> {
    for format in [Format::Plain, Format::ChannelsLast, Format::Blocked8, Format::Blocked16] {
        let x = Tensor::zeros(Layout::new(&[2, 19, 3, 3], format)?, DataType::Bf16)?;
        let activated = Activation::Sigmoid.apply(&x)?;
        let y = Softmax::log(1).apply(Concat::new(1).apply(&[x, activated])?)?;
        assert_eq!(
            (y.dims(), y.layout().format(), y.data_type()),
            (&[2, 38, 3, 3][..], Some(format), DataType::Bf16)
        );
    }
    Ok(())
}

#[test]
fn conversion_needs_scratch_for_a_tile_and_not_for_the_tensor() -> onednn::Result<()> {
    let layout = Layout::new(&[64, 64, 1024], Format::Plain)?;
    for data_type in [DataType::Bf16, DataType::F16, DataType::F64] {
        let (x, mut y) = (Tensor::zeros(layout, data_type)?, Tensor::zeros(layout, data_type)?);
        for op in [
            Op::softmax(1, true),
            Op::softmax(2, false),
            Op::Activation(Activation::Gelu),
            Op::Activation(Activation::Relu),
        ] {
            let operator = op.operator(&Views::new(), shared_context(Backend::Auto)).unwrap();
            let plan = operator.plan(Pass::Forward, &[x.view()], &[y.accumulate()])?;
            assert!(
                plan.scratch_size() <= plan.threads() * (320 << 10),
                "{op:?}: {} bytes",
                plan.scratch_size()
            );
        }
    }
    Ok(())
}

#[test]
fn softmax_reads_one_float_type_and_writes_another() {
    let floats = [DataType::F32, DataType::F64, DataType::Bf16, DataType::F16];
    for (from, to) in floats.into_iter().flat_map(|from| floats.map(|to| (from, to))) {
        let case = Case::new(&Op::softmax(1, false), Pass::Forward, &[5, 77]).converting(from, to);
        assert!(case.check(shared_context(Backend::Auto)).is_some());
    }
}

#[test]
fn small_work_wakes_no_thread_and_large_work_takes_them_all() {
    for context in CONTEXTS.iter() {
        for op in [Op::softmax(1, false), Op::Activation(Activation::Relu), Op::concat(1, &[1, 1])]
        {
            let threads = |dims: &[usize]| {
                Case::new(&op, Pass::Forward, dims).check(context).unwrap().threads()
            };
            assert_eq!((threads(&[8, 100]), threads(&[128, 1000])), (1, 3), "{op:?}");
        }
    }
}

#[test]
fn a_skipped_output_plans_no_work() {
    let op = Op::softmax(0, false);
    for context in CONTEXTS.iter() {
        let plan =
            Case::new(&op, Pass::Forward, &[4, 4]).request(Request::Skip).check(context).unwrap();
        assert_eq!(plan.implementation(), "none");
    }
}

#[test]
fn a_plan_keeps_its_temperature_and_takes_a_new_mask() -> onednn::Result<()> {
    let (x, all, mut y) = ([0.0_f32, 0.0, 1.0].tensor()?, [true; 3].tensor()?, [0.0_f32; 3]);
    let plan = forward_plan(Softmax::new(0).temperature(1e-3).mask(all), &[x], &[3]);
    plan.run(&[x, all], &mut [(&mut y).into()])?;
    assert_eq!(y, [0.0, 0.0, 1.0]);
    plan.run(&[x, [true, true, false].tensor()?], &mut [(&mut y).into()])?;
    assert_eq!(y, [0.5, 0.5, 0.0]);
    Ok(())
}

#[test]
fn repeating_a_call_gives_the_same_bits() -> onednn::Result<()> {
    let values: Vec<f32> = (0..300_000).map(|i| (i as f32).sin() * 5.0).collect();
    let x = TensorRef::new(&values, &[3, 100, 1000])?;

    for context in CONTEXTS.iter() {
        let run = || -> onednn::Result<Vec<f32>> {
            let (prelu, mut d_slope) = (Prelu::new().context(context), [0.0_f32]);
            prelu.backward(x, [0.25_f32], x, Output::skip(x.dims()), &mut d_slope)?;
            let y = Softmax::new(0).context(context).apply(&values)?;
            Ok([y.as_slice::<f32>()?, &d_slope].concat())
        };
        let first = run()?;
        for _ in 0..5 {
            assert!(run()? == first);
        }
    }
    Ok(())
}

#[test]
fn scratch_grows_neither_with_the_terms_of_a_sum_nor_with_transposed_lanes() -> onednn::Result<()> {
    let term = zeros(&[128, 128]);
    let plan = forward_plan(Sum::new(), &[term.permute(&[1, 0])?; 200], term.dims());
    assert!(plan.scratch_size() <= 128 << 10 && plan.copied_size() > 0, "{}", plan.scratch_size());

    let softmax = Softmax::new(1).context(shared_context(Backend::Auto));
    let plan = forward_plan(softmax, &[zeros(&[100_000, 64]).permute(&[1, 0])?], &[64, 100_000]);
    assert!(plan.scratch_size() <= 1 << 20, "{}", plan.scratch_size());
    Ok(())
}

#[test]
fn scratch_stays_small_for_long_lanes_with_gaps_between_them() -> onednn::Result<()> {
    let (x, dims) = (vec![0.0_f32; 3 << 18], [1 << 18, 2]);

    let softmax = Softmax::new(0).context(shared_context(Backend::Auto));
    let plan = forward_plan(softmax, &[TensorRef::strided(&x, &dims, &[3, 1])?], &dims);
    assert!(plan.scratch_size() <= 1 << 20, "{}", plan.scratch_size());
    Ok(())
}

#[test]
fn a_new_tensor_keeps_a_format_whatever_the_stride_of_a_dim_of_one() -> onednn::Result<()> {
    let x = TensorRef::strided(&[0.0_f32; 48], &[1, 3, 4, 4], &[0, 1, 12, 3])?;
    assert_eq!(Activation::Relu.apply(x)?.layout().format(), Some(Format::ChannelsLast));
    Ok(())
}
