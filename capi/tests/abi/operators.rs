//! Every operator, pass, type and request gives the bits that the crate gives a caller in Rust.

use std::ptr;

use onednn::{Backend, Format, Pass};
use onednn_catalog::{ACTIVATIONS, Function, Joining, LossOp, Op, Random, Reduction, SoftmaxOp};
use onednn_rs::*;
use onednn_test_support::operators::{Case, Request, generator, types_of};

use crate::mirror::{Call, Route, Setting, assert_matches_rust};
use crate::support::{assert_refused, outcome};

/// Calls by each route, and by one of them as tersely as the header allows.
fn check(case: &Case) {
    for route in Route::ALL {
        assert_matches_rust(case, Backend::Auto, route, |call| {
            for tensor in call.tensors.iter_mut().filter(|_| route == Route::Fields) {
                if tensor.layout.format() == Some(Format::Plain) {
                    tensor.c.dl.strides = ptr::null();
                }
                if tensor.request == Some(ONEDNN_RS_IN_PLACE) {
                    tensor.request = Some(ONEDNN_RS_OVERWRITE);
                }
            }
        });
    }
}

fn check_each_pass_type_and_request(op: Op) {
    for case in Case::each_pass(&op, &[3, 4]) {
        for &data_type in types_of(&op) {
            // Each output takes each request in turn.
            for turn in 0..Request::ALL.len() {
                let mut requests = Request::ALL.to_vec();
                requests.rotate_left(turn);
                check(&Case { requests, ..case.clone().typed(data_type) });
            }
        }
    }
}

#[test]
fn softmaxes_match_with_every_option() {
    for plain in [SoftmaxOp::new(0, false), SoftmaxOp::new(0, true)] {
        let attention = SoftmaxOp { axis: -1, causal: Some(1), bias: Some(0b01), ..plain };
        for softmax in [
            plain,
            SoftmaxOp { temperature: 0.5, ..plain },
            SoftmaxOp { mask: Some(0b10), ..plain },
            SoftmaxOp { lengths: Some(0), ..plain },
            SoftmaxOp { mask: Some(0b10), lengths: Some(0), ..plain },
            SoftmaxOp { lengths: Some(0), temperatures: Some(0), ..attention },
        ] {
            check_each_pass_type_and_request(Op::Softmax(softmax));
        }
    }
}

#[test]
fn the_loss_matches_with_every_option() {
    for reduction in Reduction::ALL {
        let Op::Loss(usual) = Op::loss(1, reduction, 0.0) else { unreachable!() };
        for loss in [
            usual,
            LossOp { smoothing: 0.25, ..usual },
            LossOp { ignored: 0, ..usual },
            LossOp { has_weights: true, ..usual },
        ] {
            check_each_pass_type_and_request(Op::Loss(loss));
        }
    }
}

#[test]
fn an_unknown_reduction_is_refused_before_any_write() {
    let case = Case::new(&Op::loss(1, Reduction::Mean, 0.0), Pass::Forward, &[3, 4]);
    let mut fixtures = case.fixtures();
    let mut call = Call::of(&case, &mut fixtures, Backend::Auto).unwrap();
    let before = fixtures.outputs[0].0.bytes().to_vec();
    call.settings = vec![Setting::integer(c"reduction", 3)];
    assert_refused(
        outcome(call.run(Route::Fields)),
        ONEDNN_RS_INVALID_ARGUMENT,
        "invalid reduction",
    );
    assert_eq!(fixtures.outputs[0].0.bytes(), before);
}

#[test]
fn every_other_operator_matches() {
    let arithmetic = Function::ALL.map(|function| Op::arithmetic(function, [0, 0b01]));
    let copies =
        [Joining::Concat, Joining::Split].map(|joining| Op::joining(joining, 1, &[1, 0, 3]));
    let others = [Op::prelu(0b01), Op::sum(3), Op::stack(1), Op::Reorder];
    let all = ACTIVATIONS.map(Op::Activation).into_iter().chain(arithmetic).chain(copies);
    all.chain(others).for_each(check_each_pass_type_and_request);
}

#[test]
fn a_random_call_matches() {
    (0..200).for_each(|seed| check(&generator::case(&mut Random::seeded(seed))));
}
