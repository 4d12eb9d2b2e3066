//! Operator × direction × element type × input format × output format × request × backend.

use std::env;
use std::io::Write;
use std::iter::zip;

use onednn::Backend;
use onednn_catalog::{ACTIVATIONS, Function, Joining, Op, Reduction, SoftmaxOp};
use onednn_test_support::contexts::{BACKENDS, shared_context};
use onednn_test_support::guarded::Edge;
use onednn_test_support::operators::{Arrangement, Case, NUMBERS, Request, types_of};

fn operators() -> Vec<Op> {
    let (plain, log) = (|axis| SoftmaxOp::new(axis, false), |axis| SoftmaxOp::new(axis, true));
    let softmaxes = [
        plain(1),
        log(3),
        SoftmaxOp { temperature: 0.7, ..plain(0) },
        SoftmaxOp { temperature: 2.5, ..log(1) },
        SoftmaxOp { mask: Some(0b0001), ..plain(1) },
        SoftmaxOp { temperature: 0.7, mask: Some(0b0010), ..log(3) },
        SoftmaxOp { lengths: Some(0), ..plain(2) },
        SoftmaxOp { lengths: Some(0b0100), ..log(1) },
        SoftmaxOp { causal: Some(0), lengths: Some(0b0110), bias: Some(0b0001), ..plain(3) },
        SoftmaxOp { causal: Some(0), mask: Some(0), temperatures: Some(0), ..log(1) },
    ];
    let others = [
        Op::arithmetic(Function::Add, [0, 0b1101]),
        Op::arithmetic(Function::Divide, [0, 0]),
        Op::arithmetic(Function::Max, [0b1010, 0b0001]),
        Op::loss(1, Reduction::Mean, 0.0),
        Op::weighted_loss(1, Reduction::Mean, 0.1),
        Op::weighted_loss(3, Reduction::Sum, 0.0),
        Op::loss(3, Reduction::PerLane, 0.1),
        Op::prelu(0b1111),
        Op::prelu(0b1101),
        Op::prelu(0),
        Op::concat(1, &[3, 0, 8, 8]),
        Op::joining(Joining::Split, 3, &[1, 2]),
        Op::stack(0),
        Op::sum(3),
        Op::Reorder,
    ];
    [&softmaxes.map(Op::Softmax)[..], &others, &ACTIVATIONS.map(Op::Activation)].concat()
}

/// Every operator, pass, type and request.
fn every_case(dims: &[usize]) -> Vec<Case> {
    let mut cases = Vec::new();
    for case in operators().iter().flat_map(|op| Case::each_pass(op, dims)) {
        let has_requests = case.problem.outputs(case.pass).len() > case.pass.is_in_place().into();
        for &data_type in types_of(&case.problem.op) {
            for &request in if has_requests { &Request::ALL[..] } else { &[Request::Overwrite] } {
                cases.push(case.clone().typed(data_type).request(request));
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
    for mut case in
        every_case(&[2, 3, 1, 2]).into_iter().filter(|case| case.requests != [Request::Skip])
    {
        for (arrangement, axis) in zip(Arrangement::all(), [3, 1, 0, 3, 1, 1]) {
            case = case.arranged(&arrangement, &arrangement);
            for len in 1..=70 {
                ticket += 1;
                if ticket % every == 0 {
                    case.problem.dims = vec![2, 3, 1, 2];
                    case.problem.dims[axis] = len;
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
                    let case = Case::new(&Op::Reorder, onednn::Pass::Forward, &[2, 19, 9]);
                    let case = case.converting(from, to).arranged(&Arrangement::plain(), output);
                    case.request(request).check_on_every_backend();
                }
            }
        }
    }
}
