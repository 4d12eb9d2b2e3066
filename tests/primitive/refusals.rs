//! Operations that make no sense, or that oneDNN would get wrong, never become primitives.

use onednn::DataType::{Bf16, F32, F64, I8, I32};
use onednn::Error;
use onednn::primitive::{Binary, Eltwise, MemoryDesc, PostOp, Role, SoftmaxAlgorithm};
use onednn_test_support::primitive::case::{Case, Op};
use onednn_test_support::primitive::{describe, row_major, strided, tagged, typed};

const SOFTMAX: Op = Op::Softmax(SoftmaxAlgorithm::Accurate, 1);
const SOFTMAX_BACKWARD: Op = Op::SoftmaxBackward(SoftmaxAlgorithm::Accurate, 1);
const EXP: Op = Op::Eltwise(Eltwise::Exp);
const EXP_BACKWARD: Op = Op::EltwiseBackward(Eltwise::Exp);
const ADD: Op = Op::Binary(Binary::Add);

#[track_caller]
fn refusal(case: Case, message: &str) -> Error {
    let error = describe(&case.operation()).expect_err(message);
    assert!(error.to_string().contains(message), "{error}");
    error
}

#[track_caller]
fn invalid(case: Case, message: &str) {
    let error = refusal(case, message);
    assert!(!matches!(error, Error::Unsupported { .. }), "{error}");
}

#[track_caller]
fn unsupported(case: Case, message: &str) {
    let error = refusal(case, message);
    assert!(matches!(error, Error::Unsupported { .. }), "{error}");
}

fn plus(operand: &MemoryDesc) -> PostOp {
    PostOp::Binary(Binary::Add, operand.clone())
}

#[test]
fn an_axis_must_lie_within_the_rank() {
    let x = &row_major(&[2, 3]);
    invalid(Op::Softmax(SoftmaxAlgorithm::Log, 2).on([x, x]), "axis 2 is out of range");
    invalid(Op::Concat(2).on([x, x]), "axis 2 is out of range");
    invalid(Op::Concat(usize::MAX).on([x, x]), "out of range for rank 2");
}

#[test]
fn dims_must_fit_each_other() {
    let [x, y, row, flat] = &[&[2, 3][..], &[2, 4], &[1, 3], &[6]].map(row_major);
    invalid(SOFTMAX.on([x, y]), "Dst has dims [2, 4], expected [2, 3]");
    invalid(SOFTMAX_BACKWARD.on([x, flat, x]), "DiffDst has dims [6]");
    invalid(EXP.on([x, y]), "Dst has dims");
    invalid(Op::Prelu.on([x, y, x]), "Weights has dims");
    invalid(Op::PreluBackward.on([x, row, x, x, x]), "DiffWeights has dims");
    invalid(ADD.on([x, y, x]), "Src(1) has dims");
    invalid(ADD.on([row, row, x]), "Dst has dims [2, 3], expected [1, 3]");
    invalid(ADD.on([x, x, x]).then(plus(y)), "PostOp(0) has dims");
    invalid(ADD.on([x, x, x]).then(plus(flat)), "PostOp(0) has dims");
    invalid(Op::Concat(0).on([x, y, x]), "Src(1) has dims");
    invalid(Op::Concat(1).on([x, flat, x]), "Src(1) has dims");
    invalid(Op::Concat(1).on([x, y, x]), "expected [2, 7]");
    invalid(Op::Sum(vec![1.0; 2]).on([x, row, x]), "Src(1) has dims");
    invalid(Op::Reorder.on([x, flat]), "Dst has dims");
}

#[test]
fn element_types_must_suit_the_operator() {
    let (x, integers) = (&row_major(&[2, 3]), &typed(&[2, 3], I32, "ab"));
    invalid(EXP.on([x, integers]), "Dst has element type i32");
    invalid(EXP.on([integers, integers]), "a float type for Exp");
    invalid(Op::Select.on([x, x, x, x]), "Src(2) has element type f32, expected i8");
    invalid(Op::Concat(0).on([x, integers, x]), "Src(1) has element type i32");
    unsupported(SOFTMAX.on([integers, integers]), "f32 tensors work");
}

#[test]
fn f64_is_unsupported_everywhere() {
    let x = &typed(&[2, 3], F64, "ab");
    for case in
        [SOFTMAX.on([x, x]), ADD.on([x, x, x]), Op::Prelu.on([x, x, x]), Op::Reorder.on([x, x])]
    {
        unsupported(case, "no f64");
    }
}

#[test]
fn counts_have_limits() {
    let (x, deep) = (&row_major(&[1]), &row_major(&[1; 6]));
    invalid(Op::Concat(0).on([x]), "1 to 512");
    invalid(Op::Concat(0).on([x; 514]), "got 513");
    invalid(Op::Sum(vec![1.0; 513]).on([x; 514]), "got 513");
    invalid(Op::Sum(vec![1.0]).on([x, x, x]), "number of scales");
    invalid(Op::Prelu.on([deep, deep, deep]), "limit of 5");
    let longest = (0..32).fold(ADD.on([x, x, x]), |case, _| case.then(plus(x)));
    longest.check();
    invalid(longest.then(plus(x)), "at most 32");
}

#[test]
fn only_an_output_may_leave_its_layout_open() {
    let (x, any) = (&row_major(&[2, 3]), &tagged(&[2, 3], "any"));
    invalid(ADD.on([x, any, x]), "invalid Src(1)");
    invalid(ADD.on([x, x, x]).then(plus(any)), "invalid PostOp(0)");
}

#[test]
fn an_eltwise_function_must_make_sense() {
    let x = &row_major(&[2, 3]);
    for (function, message) in [
        (Eltwise::Clip { low: 1.0, high: 0.0 }, "low <= high"),
        (Eltwise::Relu { slope: f32::NAN }, "not NaN"),
        (Eltwise::SoftRelu { alpha: 0.0 }, "other than 0"),
    ] {
        invalid(Op::Eltwise(function).on([x, x]), message);
        invalid(ADD.on([x, x, x]).then(PostOp::Eltwise(function)), message);
    }
    invalid(Op::EltwiseBackward(Eltwise::Round).on([x, x, x]), "has a gradient");
    invalid(Op::EltwiseBackwardFromDst(Eltwise::Mish).on([x, x, x]), "`eltwise_backward`");
}

#[test]
fn an_operator_takes_only_the_attributes_that_it_implements() {
    let (x, sum) = (&row_major(&[2, 3]), || PostOp::sum(1.0));
    unsupported(SOFTMAX.on([x, x]).then(sum()), "eltwise and binary post-ops");
    unsupported(EXP.on([x, x]).then(sum()), "binary post-ops");
    unsupported(EXP_BACKWARD.on([x, x, x]).then(sum()), "no post-ops");
    unsupported(Op::Reorder.on([x, x]).then(plus(x)), "one sum");
    unsupported(ADD.on([x, x, x]).then(sum()).then(sum()), "one sum");
    unsupported(SOFTMAX.on([x, x]).scaled(Role::SrcScale(0)), "i8 or u8");
    unsupported(ADD.on([x, x, x]).scaled(Role::DstScale), "with DstScale");
    unsupported(Op::Concat(0).on([x, x]).scaled(Role::SrcScale(usize::MAX)), "its sources");
}

#[test]
fn tensors_that_onednn_walks_together_must_share_a_layout() {
    let (x, y) = (&row_major(&[2, 3]), &tagged(&[2, 3], "ba"));
    for case in [
        SOFTMAX.on([x, y]),
        SOFTMAX_BACKWARD.on([x, x, y]),
        EXP.on([x, y]),
        EXP_BACKWARD.on([x, x, y]),
        Op::Prelu.on([x, x, y]),
        Op::PreluBackward.on([x, x, y, y, x]),
        Op::PreluBackward.on([x, x, x, x, y]),
    ] {
        unsupported(case, "lay it out as [2, 3] with strides [3, 1]");
    }
}

#[test]
fn gaps_are_refused_where_onednn_ignores_them() {
    let (x, gapped) = (&row_major(&[2, 3]), &strided(&[2, 3], &[4, 1]));
    unsupported(SOFTMAX.on([gapped, gapped]), "has gaps");
    unsupported(SOFTMAX_BACKWARD.on([gapped, gapped, gapped]), "has gaps");
    unsupported(Op::Prelu.on([x, gapped, x]), "has gaps");
    unsupported(ADD.on([x, x, x]).then(plus(gapped)), "has gaps");
}

#[test]
fn eltwise_above_rank_5_must_be_one_flat_run() {
    let (x, padded) = (&row_major(&[2; 6]), &tagged(&[2; 6], "aBcdef16b"));
    let gapped = &strided(&[2; 6], &[64, 32, 16, 8, 4, 2]);
    unsupported(EXP.on([gapped, gapped]), "rank above 5");
    unsupported(EXP.on([padded, padded]), "rank above 5");
    unsupported(EXP.on([x, x]).then(plus(x)), "rank above 5");
    unsupported(EXP_BACKWARD.on([&tagged(&[2; 6], "fedcba"), x, x]), "lay it out as");
}

#[test]
fn only_the_source_of_a_reorder_may_have_a_stride_of_0() {
    let (x, repeated) = (&row_major(&[2, 3]), &strided(&[2, 3], &[0, 1]));
    for case in [
        Op::Reorder.on([x, repeated]),
        EXP.on([repeated, repeated]),
        ADD.on([x, repeated, x]),
        Op::Concat(0).on([repeated, x]),
    ] {
        unsupported(case, "stride of 0");
    }
}

#[test]
fn a_copy_may_not_overflow_the_table_of_loops() {
    let dims = [32, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 32];
    let (x, reversed) = (&row_major(&dims), &tagged(&dims, "lkjihgfedcba"));
    for op in [Op::Reorder, Op::Concat(0), Op::Sum(vec![1.0])] {
        describe(&op.clone().on([x, x]).operation()).unwrap();
        unsupported(op.on([x, reversed]), "in 12 nested loops");
    }
}

#[test]
fn a_scatter_that_a_reorder_would_divide_by_zero_on_is_refused() {
    let spread = |len| strided(&[len, 1], &[4, 4]);
    for op in [Op::Reorder, Op::Concat(0), Op::Sum(vec![1.0])] {
        for tag in ["ab", "Ab8a"] {
            unsupported(op.clone().on([&tagged(&[40_008, 1], tag), &spread(40_008)]), "the rest");
            op.clone().on([&tagged(&[40_000, 1], tag), &spread(40_000)]).check();
        }
    }
}

#[test]
fn tiles_of_any_side_are_refused_or_transposed_in_their_place() {
    // With SVE of 128 bits, oneDNN takes tiles only from 16,384 elements on.
    for (side, other) in [4, 8, 16, 32, 64].into_iter().flat_map(|side| [(side, 5), (5, side)]) {
        let (count, step) = (8_192_usize.div_ceil(side * other), side * other + 3);
        let tiles =
            |[a, b]: [usize; 2]| strided(&[2, count, side, other], &[count * step + 7, step, a, b]);
        let case = Op::Reorder.on(&[[other, 1], [1, side]].map(tiles));
        if case.try_check().is_err() {
            unsupported(case, "one outer axis");
        }
    }
}

#[test]
fn a_transposition_of_tiles_that_lie_apart_in_two_ways_is_refused() {
    let tiles = |outer| [[8, 1], [1, 8]].map(|[a, b]| strided(&[2, 2, 8, 8], &[outer, 100, a, b]));
    for op in [Op::Reorder, Op::Concat(0)] {
        op.clone().on(&tiles(200)).check();
        unsupported(op.on(&tiles(300)), "one outer axis");
    }
}

/// These come from reading oneDNN's code for CPUs with AVX-512.
#[test]
fn what_newer_cpus_would_get_wrong_is_refused_on_all() {
    let (rows, columns) = (&row_major(&[256, 256]), &strided(&[256, 256], &[2, 512]));
    unsupported(Op::Reorder.on([rows, columns]), "without gaps first");
    let (plane, stack) = (&tagged(&[256, 256, 1], "bac"), &row_major(&[256, 256, 2]));
    unsupported(Op::Concat(2).on([plane, plane, stack]), "without gaps first");

    let padded = &tagged(&[15, 1, 1], "Acb24a");
    unsupported(Op::Reorder.on([padded, padded]), "through a plain layout");

    let [wide, narrow] = &[F32, Bf16].map(|data_type| typed(&[2, 3, 4], data_type, "aBc8b"));
    unsupported(SOFTMAX_BACKWARD.on([wide, wide, narrow]), "one type");
}

#[test]
fn a_copy_that_would_take_hours_to_plan_is_refused() {
    let [x, y] = &["ab", "ba"].map(|tag| tagged(&[3, 1_099_511_627_791], tag));
    unsupported(Op::Reorder.on([x, y]), "split that axis");
}

#[test]
fn combinations_that_the_reference_code_gets_wrong_are_refused() {
    let (x, w) = (&row_major(&[2, 3, 4, 5]), &row_major(&[1, 3, 4, 1]));
    unsupported(Op::PreluBackward.on([x, w, x, x, w]), "append an axis");

    let scaled_sum = Op::Reorder.on([x, x]).then(PostOp::sum(2.0));
    unsupported(scaled_sum.scaled(Role::DstScale), "both a sum and DstScale");

    let y = &tagged(&[2, 3, 4, 5], "bacd");
    unsupported(Op::Softmax(SoftmaxAlgorithm::Log, 3).on([y, y]).then(plus(x)), "row-major");
}

#[test]
fn sizes_that_overflow_an_int_are_refused() {
    let [x, row] = &[[1 << 15, 1 << 14], [1, 1 << 14]].map(|dims| row_major(&dims));
    let blocked = &typed(&[7, 1 << 27], I8, "Ab8a");
    for case in [
        Op::Softmax(SoftmaxAlgorithm::Accurate, 0).on([x, x]),
        Op::PreluBackward.on([x, row, x, x, row]),
        ADD.on([x, row, x]),
        ADD.on([blocked, blocked, blocked]),
    ] {
        unsupported(case, "32-bit offsets");
    }
    for case in [SOFTMAX.on([x, x]), EXP.on([x, x]), ADD.on([x, x, x])] {
        describe(&case.operation()).unwrap();
    }
}
