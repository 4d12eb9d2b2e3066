//! Operator × direction × element type × input format × output format × request × backend.

use std::env;
use std::io::Write;
use std::iter::zip;

use onednn::Backend;
use onednn_test_support::contexts::{BACKENDS, shared_context};
use onednn_test_support::guarded::Edge;
use onednn_test_support::operators::{
    ACTIVATIONS, ArithmeticOp, Arrangement, Case, FLOATS, Function, Limit, LossOp, NUMBERS, Op,
    Reduction, Request, SoftmaxOp,
};

fn operators() -> Vec<Op> {
    let softmax = Op::limited_softmax;
    let causal = |axis, is_log| SoftmaxOp { causal: Some(0), ..SoftmaxOp::new(axis, is_log) };
    let mut operators = vec![
        Op::softmax(1, false),
        Op::softmax(3, true),
        softmax(0, false, 0.7, Limit::None),
        softmax(1, true, 2.5, Limit::None),
        softmax(1, false, 1.0, Limit::Mask(0b0001)),
        softmax(3, true, 0.7, Limit::Mask(0b0010)),
        softmax(2, false, 1.0, Limit::Lengths(0)),
        softmax(1, true, 1.0, Limit::Lengths(0b0100)),
        Op::Softmax(SoftmaxOp {
            limit: Limit::Lengths(0b0110),
            bias: Some(0b0001),
            ..causal(3, false)
        }),
        Op::Softmax(SoftmaxOp { limit: Limit::Mask(0), temperatures: Some(0), ..causal(1, true) }),
        Op::Arithmetic(ArithmeticOp::new(Function::Add, 0b1101)),
        Op::Arithmetic(ArithmeticOp::new(Function::Divide, 0)),
        Op::Arithmetic(ArithmeticOp {
            ones: [0b1010, 0b0001],
            ..ArithmeticOp::new(Function::Max, 0)
        }),
        Op::Loss(LossOp::new(1, Reduction::Mean)),
        Op::Loss(LossOp { smoothing: 0.1, ..LossOp::new(3, Reduction::PerLane) }),
        Op::Prelu(0b1111),
        Op::Prelu(0b1101),
        Op::Prelu(0),
        Op::Concat(1, vec![3, 0, 8, 8]),
        Op::Split(3, vec![1, 2]),
        Op::Stack(0),
        Op::Sum(3),
        Op::Reorder,
    ];
    operators.extend(ACTIVATIONS.map(Op::Activation));
    operators
}

/// Every operator, pass, type and request.
fn every_case(dims: &[usize]) -> Vec<Case> {
    let mut cases = Vec::new();
    for op in operators() {
        for &pass in op.passes() {
            let has_requests = op.replaced(pass).is_none()
                || matches!(op, Op::Prelu(_) | Op::Arithmetic(_) | Op::Loss(_));
            for &data_type in if op.only_copies() { &NUMBERS[..] } else { &FLOATS } {
                for &request in if has_requests { &Request::ALL[..] } else { &[Request::Overwrite] }
                {
                    cases.push(Case::new(&op, pass, dims).typed(data_type).request(request));
                }
            }
        }
    }
    cases
}

/// `ONEDNN_RS_TEST_EVERY=n` runs one case in n, in place of `default`.
fn sampling(default: usize) -> usize {
    env::var("ONEDNN_RS_TEST_EVERY").map_or(default, |every| every.parse().unwrap())
}

#[test]
fn every_combination_matches_the_reference_and_stays_inside_its_view() {
    // 19 channels are no multiple of either block.
    const DIMS: [usize; 4] = [2, 19, 2, 3];
    let (mut total, mut computed) = (0, 0);
    let mut is_drawn = (0..sampling(1)).cycle().map(|ticket| ticket == 0);
    for case in every_case(&DIMS) {
        for input in &Arrangement::all() {
            for output in Arrangement::all().iter().filter(|_| is_drawn.next() == Some(true)) {
                total += BACKENDS.len();
                computed += case.clone().arranged(input, output).check_on_every_backend();
            }
        }
    }
    // Past the test runner's capture, so that the count always shows.
    let (mut stdout, refused) = (std::io::stdout(), total - computed);
    writeln!(stdout, "ran {total} combinations, of which Backend::OneDnn refused {refused}")
        .unwrap();
}

/// The length goes to the axis that is contiguous, and so decides how a buffer ends.
/// `ONEDNN_RS_TEST_EVERY=1` runs every length in every combination.
#[test]
fn no_length_to_70_touches_a_protected_page() {
    // Each combination gets one length or two, and its neighbours get others.
    let every = sampling(67);
    // `Backend::Auto` only chooses between these.
    let contexts = [Backend::OneDnn, Backend::Native].map(shared_context);
    let mut ticket = 0;
    for mut case in every_case(&[]).into_iter().filter(|case| case.requests != [Request::Skip]) {
        for (arrangement, axis) in zip(Arrangement::all(), [3, 1, 0, 3, 1, 1]) {
            case = case.arranged(&arrangement, &arrangement);
            for len in 1..=70 {
                ticket += 1;
                if ticket % every == 0 {
                    case.dims = vec![2, 3, 1, 2];
                    case.dims[axis] = len;
                    case.check_between_guards(&contexts, &[Edge::Start, Edge::End]);
                }
            }
        }
    }
}

#[test]
fn reorder_converts_between_every_two_types() {
    for from in NUMBERS {
        for to in NUMBERS {
            for request in [Request::Overwrite, Request::Accumulate] {
                for output in &Arrangement::all() {
                    let case = Case::new(&Op::Reorder, onednn::Pass::Forward, &[2, 19, 9])
                        .arranged(&Arrangement::plain(), output);
                    let case = Case {
                        input_types: vec![from],
                        output_types: vec![to],
                        ..case.request(request)
                    };
                    case.check_on_every_backend();
                }
            }
        }
    }
}
