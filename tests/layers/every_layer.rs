//! What holds for every example of the catalog, so that a new layer needs no line here.

use std::iter::zip;

use onednn::DataType::{Bf16, F16, F32, I8};
use onednn::{Backend, Error};
use onednn_catalog::name::{DY, W, X};
use onednn_catalog::{Op, Problem};
use onednn_test_support::contexts::{BACKENDS, context, shared_context};
use onednn_test_support::guarded::Edge;
use onednn_test_support::layers::call::each_pass;
use onednn_test_support::operators::{Arrangement, Case, Fixture, Fixtures, Request, Sample};

/// Each pass of each example, in f32 on plain tensors.
fn cases(x: [usize; 4]) -> Vec<Case> {
    Problem::examples(x).iter().flat_map(|it| each_pass(it, &Arrangement::plain())).collect()
}

#[test]
fn every_type_layout_and_request_is_right_on_every_backend() {
    let mut requests = Request::ALL.into_iter().cycle();
    // 20 channels are no multiple of either block.
    for case in cases([2, 20, 3, 5]) {
        for arrangement in Arrangement::all() {
            for data_type in [F32, Bf16, F16] {
                let case = case.clone().arranged(&arrangement, &arrangement).typed(data_type);
                case.request(requests.next().unwrap()).guarded(Edge::End).check_on_every_backend();
            }
            // There are as many types as requests, so each type would keep its request.
            requests.next();
        }
    }
}

#[test]
fn images_of_many_tiles_are_right_on_several_threads() {
    let context = context(Backend::Auto, 3);
    for case in cases([2, 20, 45, 51]) {
        for arrangement in [Arrangement::plain(), Arrangement::channels_last()] {
            case.clone().arranged(&arrangement, &arrangement).check(&context);
        }
    }
}

#[test]
fn an_empty_batch_is_right_on_every_backend() {
    // Nothing can be looked up in an empty table, and the examples of reductions are over the batch.
    let has_batch = |case: &&Case| !matches!(case.problem.op, Op::Embedding(_) | Op::Reduce(_));
    for case in cases([0, 4, 3, 5]).iter().filter(has_batch) {
        case.check_on_every_backend();
    }
}

/// Any write to the outputs is a fault.
#[track_caller]
fn assert_refused(case: &Case, op: &Op, mut fixtures: Fixtures, is_expected: fn(&Error) -> bool) {
    fixtures.outputs.iter_mut().for_each(|(output, _)| output.freeze());
    let is_able = |&it: &Backend| it != Backend::OneDnn || case.problem.op.is_in_onednn(case.pass);
    for backend in BACKENDS.into_iter().filter(is_able) {
        let context = shared_context(backend);
        let outcome = case.run_as(op, context, &fixtures.inputs, &mut fixtures.outputs);
        assert!(outcome.as_ref().is_err_and(is_expected), "{op:?} in {case:?}: {outcome:?}");
    }
}

#[test]
fn flawed_settings_are_refused_before_any_write() {
    for case in cases([2, 4, 3, 5]).into_iter().map(|case| case.guarded(Edge::End)) {
        for op in case.problem.op.flawed(&case.problem.dims) {
            let is_expected =
                |error: &_| matches!(error, Error::Invalid { .. } | Error::Shape { .. });
            assert_refused(&case, &op, case.fixtures(), is_expected);
        }
    }
}

#[test]
fn an_output_of_wrong_dims_or_of_bytes_is_refused_before_any_write() {
    let guarded = Arrangement { edge: Some(Edge::End), ..Arrangement::plain() };
    for case in cases([2, 4, 3, 5]).into_iter().map(|case| case.guarded(Edge::End)) {
        let outputs = case.problem.outputs(case.pass).into_iter().enumerate();
        for (index, output) in outputs.skip(case.pass.is_in_place().into()) {
            let with_output = |dims: &[usize], data_type: Option<_>| {
                let mut fixtures = case.fixtures();
                let (own, _) = &mut fixtures.outputs[index];
                *own = Fixture::new(dims, data_type.unwrap_or(own.data_type), &guarded);
                fixtures
            };
            let (op, longer) = (&case.problem.op, [&output.dims[..], &[7]].concat());
            assert_refused(&case, op, with_output(&longer, None), |error| {
                matches!(error, Error::Shape { .. } | Error::Invalid { .. })
            });
            assert_refused(&case, op, with_output(&output.dims, Some(I8)), |error| {
                matches!(error, Error::DataType { .. })
            });
        }
    }
}

/// Equal terms make f32 drift most. Products are left out, since they promise PyTorch's accuracy only.
#[test]
fn no_long_sum_drifts() {
    /// As in `docs/limits.md`.
    const BOUND: f64 = 3e-5;
    let is_product = |it: &Problem| it.tensor(W).is_some() || matches!(it.op, Op::Attention(_));
    for problem in Problem::examples([1, 4, 300, 400]).into_iter().filter(|it| !is_product(it)) {
        for layout in [|plain| plain, Sample::channels_last] {
            let mut sample: Sample = layout(level(&problem));
            for pass in sample.training_passes() {
                sample.run(pass, shared_context(Backend::Auto));
                for (name, expected) in sample.reference(pass) {
                    let errors =
                        zip(sample.values(name), expected.iter()).map(|(found, expected)| {
                            (found - expected).abs() / expected.abs().max(1.0)
                        });
                    let worst = errors.max_by(f64::total_cmp).unwrap();
                    assert!(worst <= BOUND, "{name} of {problem:?} is off by {worst:.1e}");
                }
            }
        }
    }
}

/// Its dy is 0.7 throughout, and so is its x but for one row in seven, which gives a norm a variance.
fn level(problem: &Problem) -> Sample {
    let mut sample = Sample::drawn(problem.clone(), F32);
    for name in Vec::from_iter(sample.tensors.keys().copied()) {
        match name.kind() {
            X => sample.change(name, |at, _| {
                if at.get(2).is_some_and(|row| row % 7 == 0) { 1.9 } else { 0.7 }
            }),
            DY => sample.change(name, |_, _| 0.7),
            _ => {}
        }
    }
    sample
}
