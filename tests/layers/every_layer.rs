//! What holds for every example of the catalog, so that a new layer needs no line here.

use std::collections::BTreeSet;
use std::iter::zip;

use onednn::DataType::{Bf16, F16, F32, I8};
use onednn::{Backend, Error, Pass};
use onednn_catalog::array::volume;
use onednn_catalog::name::{DY, VARIANCE, W, X, Y};
use onednn_catalog::{Contents, Op, Operand, Problem};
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
            // A size past a limit is unsupported, and no other backend would run it.
            let is_expected = |error: &_| match error {
                Error::Unsupported { instead, .. } => !instead.contains("Backend"),
                other => matches!(other, Error::Invalid { .. } | Error::Shape { .. }),
            };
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
    let is_product = |it: &Problem| it.tensor(W).is_some() || matches!(it.op, Op::Attention(_));
    let mut families = BTreeSet::new();
    for problem in Problem::examples([1, 4, 300, 400]).into_iter().filter(|it| !is_product(it)) {
        let has_long_sums = |pass| {
            let sizes = |side: Vec<Operand>| side.into_iter().map(|tensor| volume(&tensor.dims));
            sizes(problem.inputs(pass)).max()
                > sizes(problem.outputs(pass)).min().map(|it| 1_000 * it)
        };
        if !problem.op.passes().into_iter().any(has_long_sums) {
            continue;
        }
        for mut sample in [level(&problem), level(&problem).channels_last()] {
            for pass in sample.training_passes() {
                sample.run(pass, shared_context(Backend::Auto));
                if has_long_sums(pass) {
                    assert_within_bound(&sample, pass);
                    families.insert(problem.op.family());
                }
            }
        }
    }
    assert!(families.len() >= 5, "only {families:?} have long sums");
}

/// Around 0, the squares beside a large mean hold no trace of the variance. Around a first element
/// that lies far out, neither do they.
#[test]
fn a_norm_is_right_beside_a_large_mean_and_after_an_outlier() {
    let changes: [fn(&[usize], f64) -> f64; 2] =
        [|_, x| 1e5 + x, |at, x| if at[1..] == [0; 3] { 50.0 } else { x / 3.0 }];
    let norms = Problem::examples([2, 20, 50, 60]).into_iter();
    for problem in norms.filter(|it| it.tensor(VARIANCE).is_some()) {
        for change in changes {
            let mut plain = Sample::drawn(problem.clone(), F32);
            plain.change(X, change);
            let check = |sample: &mut Sample| {
                sample.run(Pass::ForwardTraining, shared_context(Backend::Auto));
                assert_within_bound(sample, Pass::ForwardTraining);
            };
            check(&mut plain);
            check(&mut plain.channels_last());
        }
    }
}

/// The NaN may spread only to the results that the reference makes from it.
#[test]
fn a_nan_in_x_is_kept_and_stays_in_its_place() {
    let takes_x =
        |it: &Problem| it.tensor(X).is_some() && it.tensor(Y).unwrap().contents == Contents::Data;
    for problem in Problem::examples([2, 20, 6, 7]).into_iter().filter(takes_x) {
        let (mut plain, pass) = (Sample::drawn(problem.clone(), F32), problem.saving_pass());
        let dims = plain.tensors[&X].dims().to_vec();
        let is_middle = |at: &[usize]| zip(at, &dims).all(|(&index, dim)| index == dim / 2);
        plain.change(X, |at, x| if is_middle(at) { f64::NAN } else { x });
        let expected = Vec::from_iter(plain.reference(pass)[&Y].iter().map(f64::is_nan));
        let check = |sample: &mut Sample| {
            sample.run(pass, shared_context(Backend::Auto));
            assert!(sample.array(Y).iter().map(f64::is_nan).eq(expected.clone()), "{problem:?}");
        };
        check(&mut plain);
        check(&mut plain.channels_last());
    }
}

/// Compares the outputs of a pass that has run with the reference.
fn assert_within_bound(sample: &Sample, pass: Pass) {
    /// As in `docs/limits.md`.
    const BOUND: f64 = 3e-5;
    for (name, expected) in sample.reference(pass) {
        let errors = zip(sample.values(name), expected.iter())
            .map(|(found, expected)| (found - expected).abs() / expected.abs().max(1.0));
        let worst = errors.max_by(f64::total_cmp).unwrap();
        assert!(worst <= BOUND, "{name} of {:?} is off by {worst:.1e}", sample.problem);
    }
}

/// Its x and dy are 0.7 but for one row in seven, which gives a norm a variance and a gradient.
fn level(problem: &Problem) -> Sample {
    let mut sample = Sample::drawn(problem.clone(), F32);
    let is_high = |at: &[usize]| at.get(2).is_some_and(|row| row % 7 == 0);
    for name in Vec::from_iter(sample.tensors.keys().copied()) {
        if matches!(name.kind(), X | DY) {
            sample.change(name, |at, _| if is_high(at) { 1.9 } else { 0.7 });
        }
    }
    sample
}
