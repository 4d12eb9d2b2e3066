//! Every tail, axis and rank, and the sizes at which plans change their ways.

use onednn::{Activation, Backend, DataType, Pass};
use onednn_catalog::{Function, Op, Reduction, SoftmaxOp};
use onednn_test_support::contexts::{BACKENDS, shared_context};
use onednn_test_support::guarded::Edge;
use onednn_test_support::operators::{Arrangement, Case, Request};

fn check_every_pass(op: &Op, dims: &[usize], vary: impl Fn(Case) -> Case) {
    for case in Case::each_pass(op, dims) {
        vary(case).check_on_every_backend();
    }
}

fn check_arranged(op: &Op, dims: &[usize], inputs: &Arrangement, outputs: &Arrangement) {
    check_every_pass(op, dims, |case| case.arranged(inputs, outputs));
}

fn operators_along(axis: usize) -> [Op; 5] {
    [
        Op::softmax(axis, false),
        Op::softmax(axis, true),
        Op::concat(axis, &[1, 2]),
        Op::loss(axis, Reduction::Mean, 0.0),
        Op::arithmetic(Function::Multiply, [0, 1 << axis]),
    ]
}

const RECTIFIERS: [Op; 2] =
    [Op::Activation(Activation::Relu), Op::Activation(Activation::LeakyRelu(0.25))];

#[test]
fn every_lane_length_to_70_works_on_every_axis() {
    for len in 1..=70 {
        let shapes = [
            (vec![len], 0),
            (vec![9, len], 1),
            (vec![len, 3], 0),
            (vec![2, len, 37], 1),
            (vec![5, len], 0),
        ];
        for (dims, axis) in shapes {
            for op in operators_along(axis).iter().chain(&RECTIFIERS) {
                check_every_pass(op, &dims, |case| case);
                check_every_pass(op, &dims, |case| {
                    case.request(Request::Accumulate).typed(DataType::Bf16)
                });
            }
        }
    }
}

#[test]
fn every_rank_to_12_works_on_every_axis() {
    for rank in 0..=12 {
        let dims: Vec<_> = (0..rank).map(|axis| [2, 1, 2, 3, 1, 2][axis % 6]).collect();
        let mut operators = vec![
            Op::softmax(0, false),
            Op::softmax(0, true),
            Op::prelu(0b11),
            Op::arithmetic(Function::Subtract, [0, 0b101]),
            Op::sum(2),
            Op::Reorder,
        ];
        operators.extend(RECTIFIERS.into_iter().chain((0..rank).flat_map(operators_along)));
        for op in &operators {
            check_every_pass(op, &dims, |case| case);
            check_arranged(op, &dims, &Arrangement::reversed(), &Arrangement::gapped());
        }
    }
}

#[test]
fn empty_tensors_succeed() {
    for dims in [[0, 3, 2], [2, 0, 2], [2, 3, 0]] {
        for op in operators_along(1).iter().chain(&RECTIFIERS).chain(&[
            Op::prelu(0b101),
            Op::prelu(0b111),
            Op::sum(2),
            Op::Reorder,
        ]) {
            for request in Request::ALL {
                check_every_pass(op, &dims, |case| {
                    case.request(request)
                        .arranged(&Arrangement::blocked(8), &Arrangement::blocked(8))
                });
            }
        }
    }
}

#[test]
fn lanes_that_are_cut_into_chunks_match_the_reference() {
    let shapes = [
        (&[1, 70_001][..], 1),
        (&[20_001, 3], 0),
        (&[9_000, 8], 0),
        (&[1_100, 50], 0),
        (&[2, 40_003], 1),
        // The last chunk has one element.
        (&[2, 32_769], 1),
    ];
    for (dims, axis) in shapes {
        let (plain, log) = (
            SoftmaxOp { temperature: 0.7, ..SoftmaxOp::new(axis, false) },
            SoftmaxOp::new(axis, true),
        );
        let (bias, temperatures, causal) = (Some(0), Some(0), (axis > 0).then_some(35_000));
        for softmax in [
            plain,
            log,
            SoftmaxOp { lengths: Some(0), ..plain },
            SoftmaxOp { mask: Some(0), ..log },
            SoftmaxOp { bias, temperatures, causal, ..plain },
        ] {
            for case in Case::each_pass(&Op::Softmax(softmax), dims) {
                let plan = case.check(shared_context(Backend::Auto)).unwrap();
                assert!(plan.threads() > 1, "{dims:?} leaves threads idle");
            }
        }
    }
    let op = Op::softmax(1, false);
    for (input, output) in [
        (Arrangement::blocked(16), Arrangement::blocked(8)),
        (Arrangement::reversed(), Arrangement::gapped()),
    ] {
        check_every_pass(&op, &[2, 40_003], |case| {
            case.arranged(&input, &output).request(Request::Accumulate)
        });
    }
}

#[test]
fn the_shapes_of_mxnets_tests_are_exact_for_every_request() {
    for dims in [&[279_936][..], &[34_848], &[96, 363], &[96, 3, 11, 11], &[96, 1, 3, 11, 11]] {
        for op in [Op::Reorder, Op::sum(2), Op::Activation(Activation::Relu)] {
            for (request, arrangement) in [
                (Request::Overwrite, Arrangement::plain()),
                (Request::Accumulate, Arrangement::blocked(8)),
            ] {
                let case = Case::new(&op, Pass::Forward, dims)
                    .request(request)
                    .arranged(&Arrangement::plain(), &arrangement);
                assert_eq!(case.check_on_every_backend(), BACKENDS.len());
            }
        }
    }
}

#[test]
fn large_dense_tensors_match_the_reference_on_several_threads() {
    let operators = [
        Op::prelu(0b101),
        Op::prelu(0b111),
        Op::sum(3),
        Op::Activation(Activation::Selu),
        Op::stack(0),
    ];
    for op in
        operators_along(1).iter().chain(&operators_along(2)).chain(&RECTIFIERS).chain(&operators)
    {
        check_every_pass(op, &[3, 61, 301], |case| case);
    }
}

#[test]
fn lanes_too_long_to_keep_their_exponentials_match_the_reference() {
    let op =
        Op::Softmax(SoftmaxOp { temperature: 0.7, lengths: Some(0), ..SoftmaxOp::new(0, false) });
    for dims in [&[1_100_003][..], &[17_001, 65]] {
        assert!(
            Case::new(&op, Pass::ForwardInPlace, dims)
                .check(shared_context(Backend::Auto))
                .is_some()
        );
    }
}

#[test]
fn causal_rows_of_every_length_to_70_and_beyond_match_the_reference() {
    for keys in (1..=70).chain([128, 257, 600]) {
        for (queries, offset) in [(keys.min(90), 0), (5, keys - 1), (7, keys / 2)] {
            let op = Op::Softmax(SoftmaxOp { causal: Some(offset), ..SoftmaxOp::new(2, false) });
            Case::new(&op, Pass::ForwardInPlace, &[2, queries, keys])
                .check_between_guards(&[shared_context(Backend::Auto)], &[Edge::End]);
        }
    }
}

#[test]
fn many_heads_share_a_causal_mask() {
    for (dims, is_log) in
        [([5, 9, 12], false), ([4, 1, 70], true), ([6, 150, 160], true), ([4, 3, 1], false)]
    {
        let softmax = SoftmaxOp {
            causal: Some(3),
            bias: Some(1),
            temperatures: Some(0),
            ..SoftmaxOp::new(2, is_log)
        };
        check_every_pass(&Op::Softmax(softmax), &dims, |case| case);
    }
}

#[test]
fn large_operands_broadcast_in_every_way() {
    let mut functions = Function::ALL.into_iter().cycle();
    for ones in [[0, 0], [0, 1], [0, 3], [0, 4], [0, 5], [0, 7], [1, 4], [6, 1], [7, 0]] {
        for function in functions.by_ref().take(2) {
            let op = Op::arithmetic(function, ones);
            check_every_pass(&op, &[5, 37, 301], |case| case);
        }
    }
}

#[test]
fn long_lanes_of_logits_match_the_reference() {
    for (dims, axis) in [(&[3, 50_257][..], 1), (&[20_001, 3], 0)] {
        let op = Op::loss(axis, Reduction::Mean, 0.1);
        check_every_pass(&op, dims, |case| case);
    }
}

#[test]
fn tiles_that_lie_apart_in_two_ways_are_transposed() {
    let rows = Arrangement { gap: 5, gapless: 2, ..Arrangement::plain() };
    let columns = Arrangement { speeds: vec![0, 1, 3, 2], ..rows.clone() };
    for op in [Op::Reorder, Op::concat(0, &[1]), Op::sum(1)] {
        check_arranged(&op, &[2, 3, 8, 8], &rows, &columns);
    }
}

#[test]
fn a_large_matrix_is_transposed_into_every_other_element() {
    let spread = Arrangement { speeds: vec![0, 2, 1], gap: 1, ..Arrangement::plain() };
    let stacked = Arrangement { speeds: vec![1, 0], ..Arrangement::plain() };
    check_arranged(&Op::Reorder, &[1, 256, 256], &Arrangement::plain(), &spread);
    check_arranged(&Op::stack(2), &[256, 256, 2], &stacked, &Arrangement::plain());
}

#[test]
fn a_long_odd_scatter_by_a_multiple_of_four_works() {
    let every_fourth = Arrangement { gap: 3, ..Arrangement::plain() };
    for data_type in [DataType::F32, DataType::U8] {
        for request in [Request::Overwrite, Request::Accumulate] {
            let vary = |case: Case| case.typed(data_type).request(request);
            check_every_pass(&Op::Reorder, &[40_003], |case| {
                vary(case).arranged(&Arrangement::plain(), &every_fourth)
            });
            check_every_pass(&Op::concat(1, &[1; 4]), &[40_003, 4], vary);
        }
    }
}

#[test]
fn single_columns_are_joined_and_split_at_any_height() {
    for columns in 2..=5 {
        for rows in [15, 16, 17, 63, 20_011] {
            for data_type in [DataType::F32, DataType::I32, DataType::Bf16] {
                for case in Case::each_pass(&Op::concat(1, &vec![1; columns]), &[rows, columns]) {
                    let auto = shared_context(Backend::Auto);
                    case.typed(data_type).check_between_guards(&[auto], &[Edge::Start, Edge::End]);
                }
            }
        }
    }
}
