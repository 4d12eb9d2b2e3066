//! Each operator computes its definition, in each direction and kind of layout.

use onednn::DataType::{Bf16, F16, F32, I8, I32, U8};
use onednn::primitive::{Binary, Eltwise, MemoryDesc, Operation, PostOp, Role, SoftmaxAlgorithm};
use onednn_test_support::cpu::generates_code;
use onednn_test_support::primitive::case::Op;
use onednn_test_support::primitive::reference::{BINARY, ELTWISE};
use onednn_test_support::primitive::{
    describe, execute, is_generated, primitive, row_major, strided, tagged, typed,
};

/// 19 channels leave padding in the blocked layouts.
const DIMS: [usize; 4] = [2, 19, 3, 5];
const TAGS: [&str; 5] = ["nchw", "nhwc", "cdba", "nChw8c", "nChw16c"];
const SOFTMAX: [SoftmaxAlgorithm; 2] = [SoftmaxAlgorithm::Accurate, SoftmaxAlgorithm::Log];
const RELU: Eltwise = Eltwise::Relu { slope: 0.0 };

fn layouts() -> [MemoryDesc; 5] {
    TAGS.map(|tag| tagged(&DIMS, tag))
}

fn gapped() -> MemoryDesc {
    strided(&DIMS, &[1000, 50, 12, 2])
}

#[test]
fn every_eltwise_function_and_gradient_is_right_in_every_layout() {
    for function in ELTWISE {
        for x in layouts().iter().chain([&gapped()]) {
            Op::Eltwise(function).on([x, x]).check();
            if function != Eltwise::Round {
                Op::EltwiseBackward(function).on([x, x, x]).check();
            }
        }
    }
}

#[test]
fn a_gradient_comes_from_the_result_exactly_where_that_determines_it() {
    use Eltwise::*;
    for function in ELTWISE {
        let is_determined = match function {
            Relu { slope: parameter } | Elu { alpha: parameter } => parameter >= 0.0,
            other => matches!(other, ClipV2 { .. } | Exp | Logistic | Sqrt | Tanh),
        };
        for x in &layouts() {
            let outcome = Op::EltwiseBackwardFromDst(function).on([x, x, x]).try_check();
            assert_eq!(outcome.is_ok(), is_determined, "{function:?}: {outcome:?}");
        }
    }
}

#[test]
fn softmax_and_its_gradient_are_right_along_every_axis_of_every_layout() {
    for (variant, x) in SOFTMAX.into_iter().flat_map(|v| layouts().map(|x| (v, x))) {
        for axis in 0..DIMS.len() {
            Op::Softmax(variant, axis).on([&x, &x]).check();
            Op::SoftmaxBackward(variant, axis).on([&x, &x, &x]).check();
        }
    }
}

#[test]
fn no_vector_tail_leaves_its_buffer() {
    for len in 1..=70 {
        let (x, slopes) = (&row_major(&[2, len]), &row_major(&[1, len]));
        Op::Softmax(SoftmaxAlgorithm::Accurate, 0).on([x, x]).check();
        Op::Softmax(SoftmaxAlgorithm::Accurate, 1).on([x, x]).check();
        Op::Eltwise(Eltwise::Tanh).on([x, x]).check();
        Op::EltwiseBackward(RELU).on([x, x, x]).check();
        Op::PreluBackward.on([x, slopes, x, x, slopes]).check();
        Op::Binary(Binary::Mul).on([x, slopes, x]).check();
        Op::Reorder.on([x, &tagged(&[2, len], "ba")]).check();
    }
}

#[test]
fn every_rank_up_to_12_works() {
    for rank in 1..=12 {
        let x = &row_major(&[2, 1, 3, 2, 1, 2, 2, 1, 2, 1, 2, 3][..rank]);
        let reversed: String = "abcdefghijkl"[..rank].chars().rev().collect();
        Op::Softmax(SoftmaxAlgorithm::Log, rank / 2).on([x, x]).check();
        Op::SoftmaxBackward(SoftmaxAlgorithm::Log, rank - 1).on([x, x, x]).check();
        Op::Eltwise(Eltwise::Exp).on([x, x]).check();
        Op::Reorder.on([x, &tagged(x.dims(), &reversed)]).check();
    }
}

#[test]
fn softmax_over_a_unit_axis_with_an_odd_stride_writes_every_element() {
    let x = strided(&[4, 1], &[1, 3]);
    Op::Softmax(SoftmaxAlgorithm::Accurate, 1).on([&x, &x]).check();
}

#[test]
fn prelu_and_its_gradients_are_right_for_every_sharing_of_slopes() {
    for tag in TAGS {
        for slopes in [[1, 1, 1, 1], [1, 19, 1, 1], [1, 1, 3, 5], [2, 1, 1, 5], DIMS] {
            let (x, w) = (&tagged(&DIMS, tag), &tagged(&slopes, tag));
            Op::Prelu.on([x, w, x]).check();
            Op::PreluBackward.on([x, w, x, x, w]).check();
        }
    }
}

#[test]
fn every_binary_function_is_right_for_every_broadcast() {
    for (function, tag) in BINARY.into_iter().flat_map(|f| TAGS.map(|tag| (f, tag))) {
        for other in [[1, 1, 1, 1], [1, 19, 1, 1], [2, 1, 3, 1], DIMS] {
            let x = &tagged(&DIMS, tag);
            Op::Binary(function).on([x, &tagged(&other, tag), x]).check();
        }
    }
}

#[test]
fn both_sources_of_a_binary_may_broadcast() {
    let tensors = [[3, 1], [1, 4], [3, 4]].map(|dims| row_major(&dims));
    Op::Binary(Binary::Sub).on(&tensors).check();
}

#[test]
fn select_follows_its_condition() {
    for tag in TAGS {
        let (x, condition) = (&tagged(&DIMS, tag), &typed(&DIMS, I8, tag));
        Op::Select.on([x, x, condition, x]).check();
    }
}

#[test]
fn concat_joins_along_every_axis_whatever_the_layouts() {
    for axis in 0..DIMS.len() {
        for (src_tag, dst_tag) in TAGS.into_iter().flat_map(|a| TAGS.map(|b| (a, b))) {
            let tensors = [(8, src_tag), (0, src_tag), (3, dst_tag), (11, dst_tag)];
            let tensors = tensors.map(|(len, tag)| {
                let mut dims = DIMS;
                dims[axis] = len;
                tagged(&dims, tag)
            });
            Op::Concat(axis).on(&tensors).check();
        }
    }
}

#[test]
fn concat_and_sum_take_512_sources() {
    let parts = vec![row_major(&[2, 3]); 512];
    Op::Concat(1).on(parts.iter().chain([&row_major(&[2, 1536])])).check();
    Op::Sum(vec![0.5; 512]).on(parts.iter().chain([&parts[0]])).check();
}

#[test]
fn sum_weighs_sources_of_any_layouts() {
    for x in &layouts() {
        for y in layouts().iter().chain([&gapped()]) {
            Op::Sum(vec![2.0, -0.5, 1.0]).on([x, y, x, x]).check();
        }
    }
}

#[test]
fn reorder_converts_between_any_layouts_and_leaves_gaps_alone() {
    let layouts = Vec::from_iter(layouts().into_iter().chain([gapped()]));
    for (src, dst) in layouts.iter().flat_map(|a| layouts.iter().map(move |b| (a, b))) {
        Op::Reorder.on([src, dst]).check();
        Op::Reorder.on([src, dst]).then(PostOp::sum(1.0)).check();
    }
}

#[test]
fn reorder_converts_between_f32_and_every_other_type() {
    for data_type in [Bf16, F16, I8, U8, I32] {
        for tag in TAGS {
            let (wide, other) = (&row_major(&DIMS), &typed(&DIMS, data_type, tag));
            Op::Reorder.on([wide, other]).check();
            Op::Reorder.on([other, wide]).check();
        }
    }
}

#[test]
fn reorder_spreads_a_broadcast_source_in_generated_and_in_reference_code() {
    let mut implementations = Vec::new();
    for strides in [[0, 0, 0, 0], [0, 1, 0, 0], [15, 0, 5, 1], [57, 3, 1, 0]] {
        for (data_type, tag) in [F32, F16].into_iter().flat_map(|t| TAGS.map(|tag| (t, tag))) {
            let case = Op::Reorder.on([&strided(&DIMS, &strides), &typed(&DIMS, data_type, tag)]);
            // No generated reorder scales the old value.
            for case in [case.clone(), case.then(PostOp::sum(2.0))] {
                implementations.push(case.check().implementation().to_owned());
            }
        }
    }
    implementations.sort();
    implementations.dedup();
    assert!(implementations.len() > usize::from(generates_code()), "only {implementations:?} ran");
}

#[test]
fn a_generated_reorder_within_one_type_keeps_every_bit() {
    let integers = ["abc", "bac"].map(|tag| typed(&[8, 8, 8], I32, tag));
    Op::Reorder.on(&integers).check();

    // -0, a NaN with a payload, -inf and a denormal.
    let bits = [0x8000_0000, 0x7fc0_1234, 0xff80_0000, 1];
    let [rows, columns] = &["ab", "ba"].map(|tag| tagged(&[16, 16], tag));
    let (src, mut dst) = (bits.map(f32::from_bits).repeat(64), [0.0_f32; 256]);
    execute(&primitive(&Operation::reorder(rows, columns)), &src, &mut dst).unwrap();
    let first_row = dst.iter().step_by(16);
    // The reference code, which is all there is below AVX2, loses the sign of a zero.
    let zero = if generates_code() { bits[0] } else { 0 };
    let expected = [zero, bits[1], bits[2], bits[3]];
    assert_eq!(Vec::from_iter(first_row.map(|x| x.to_bits())), expected.repeat(4));
}

#[test]
fn an_open_layout_follows_the_source() {
    let any = &tagged(&DIMS, "any");
    for x in &layouts() {
        for (case, output) in [
            (Op::Softmax(SoftmaxAlgorithm::Log, 1).on([x, any]), Role::Dst),
            (Op::Eltwise(RELU).on([x, any]), Role::Dst),
            (Op::EltwiseBackward(RELU).on([x, x, any]), Role::DiffSrc),
            (Op::PreluBackward.on([x, x, x, any, any]), Role::DiffWeights),
            (Op::Binary(Binary::Add).on([x, x, any]), Role::Dst),
            (Op::Sum(vec![1.0, 1.0]).on([x, x, any]), Role::Dst),
        ] {
            assert_eq!(case.check().desc(output), Some(x), "{case:?}");
        }
        let reorder = Op::Reorder.on([x, any]).check();
        assert_eq!(reorder.desc(Role::Dst), Some(&row_major(&DIMS)));
    }
}

#[test]
fn a_layout_that_concat_chose_can_describe_another_operation() {
    let part = &tagged(&[2, 16, 3, 5], "nChw8c");
    let concat = Op::Concat(1).on([part, part, &tagged(&[2, 32, 3, 5], "any")]).check();
    let joined = concat.desc(Role::Dst).unwrap();
    assert_eq!(joined, &tagged(&[2, 32, 3, 5], "nChw8c"));
    Op::Reorder.on([joined, &row_major(joined.dims())]).check();
}

#[test]
fn post_ops_run_in_order() {
    for tag in TAGS {
        let x = &tagged(&DIMS, tag);
        for operand in [x.clone(), row_major(&[1, 19, 1, 1]), row_major(&[1; 4])] {
            let multiply = PostOp::Binary(Binary::Mul, operand);
            (Op::Binary(Binary::Add).on([x, x, x]))
                .then(PostOp::Eltwise(RELU))
                .then(multiply.clone())
                .then(PostOp::sum(0.5))
                .check();
            (Op::Softmax(SoftmaxAlgorithm::Log, 1).on([x, x]))
                .then(multiply.clone())
                .then(PostOp::Eltwise(Eltwise::Logistic))
                .check();
            Op::Eltwise(Eltwise::Exp).on([x, x]).then(multiply).check();
        }
    }
}

#[test]
fn scales_multiply_sources_and_divide_the_destination() {
    let (x, bytes) = (&row_major(&DIMS), &typed(&DIMS, I8, "nchw"));
    let (first, second) = (Role::SrcScale(0), Role::SrcScale(1));
    Op::Reorder.on([x, bytes]).scaled(first).scaled(Role::DstScale).check();
    Op::Binary(Binary::Sub).on([x, x, x]).scaled(first).scaled(second).check();
    Op::Concat(0).on([x, x, &row_major(&[4, 19, 3, 5])]).scaled(second).check();
    Op::Softmax(SoftmaxAlgorithm::Log, 3).on([x, bytes]).scaled(Role::DstScale).check();
}

#[test]
fn empty_tensors_succeed() {
    for x in &[row_major(&[0, 3]), row_major(&[3, 0]), tagged(&[0, 3], "Ab8a")] {
        let any = &tagged(x.dims(), "any");
        for case in [
            Op::Softmax(SoftmaxAlgorithm::Accurate, 1).on([x, any]),
            Op::EltwiseBackward(RELU).on([x, x, x]),
            Op::PreluBackward.on([x, x, x, x, x]),
            Op::Binary(Binary::Div).on([x, &row_major(&[1, 1]), x]),
            Op::Concat(0).on([x, x]),
            Op::Sum(vec![1.0]).on([x, x]),
            Op::Reorder.on([x, any]),
        ] {
            assert_eq!(case.check().implementation(), "none");
        }
    }
}

#[test]
fn the_slope_gradient_of_an_empty_batch_is_zero() {
    let (x, w) = (&row_major(&[0, 3]), &row_major(&[1, 3]));
    Op::PreluBackward.on([x, w, x, x, w]).check();
}

#[test]
fn a_descriptor_reports_its_implementation_and_scratchpad() {
    let x = row_major(&[8, 64]);
    let relu = describe(&Operation::eltwise_forward(RELU, &x, &x)).unwrap();
    assert_eq!(is_generated(&relu), generates_code(), "{relu:?}");
    assert_eq!((relu.scratchpad_size(), relu.desc(Role::Weights)), (0, None));

    let concat = describe(&Operation::concat(std::slice::from_ref(&x), &x, 0)).unwrap();
    assert!(concat.scratchpad_size() > 0, "{concat:?}");
}
