//! Cross-entropy by its named methods, on special and extreme logits, and on wrong labels.

use onednn::Pass::*;
use onednn::{CrossEntropy, DataType, Input, Result, Tensor, TensorMut, TensorRef};
use onednn_catalog::{Op, Problem, Reduction};
use onednn_test_support::operators::Sample;

use crate::refusals::assert_says;

const INF: f32 = f32::INFINITY;

/// Each lane's loss and gradient, with the lanes as rows and as columns. A lane is padded with -inf.
fn in_each_walk(
    lanes: &[[f32; 2]],
    labels: &[i64],
    check: impl Fn(&[f32], &[[f32; 2]]),
) -> Result<()> {
    for classes in [2, 17, 3_000] {
        for strides in [[classes, 1], [1, lanes.len()]] {
            let at = |lane: usize, class: usize| lane * strides[0] + class * strides[1];
            let (mut logits, mut losses) =
                (vec![-INF; lanes.len() * classes], vec![7.0; lanes.len()]);
            for (lane, &[first, second]) in lanes.iter().enumerate() {
                (logits[at(lane, 0)], logits[at(lane, 1)]) = (first, second);
            }
            CrossEntropy::new(1).per_lane().forward_training_in_place(
                &mut TensorMut::strided(&mut logits, &[lanes.len(), classes], &strides)?,
                labels,
                TensorMut::new(&mut losses, &[lanes.len()])?,
            )?;
            let gradient = |lane| [logits[at(lane, 0)], logits[at(lane, 1)]];
            check(&losses, &Vec::from_iter((0..lanes.len()).map(gradient)));
        }
    }
    Ok(())
}

#[test]
fn an_ignored_lane_is_zero_whatever_it_holds() -> Result<()> {
    in_each_walk(&[[f32::NAN, INF], [1.0, 1.0]], &[-100, 1], |losses, gradients| {
        assert_eq!((losses, gradients), (&[0.0, 2_f32.ln()][..], &[[0.0; 2], [0.5, -0.5]][..]));
    })
}

#[test]
fn a_bad_lane_is_nan_and_leaves_the_others_alone() -> Result<()> {
    let lanes = [[0.0, 0.0], [f32::NAN, 0.0], [INF, 0.0], [-INF, -INF]];
    in_each_walk(&lanes, &[1; 4], |losses, gradients| {
        assert_eq!((losses[0], gradients[0]), (2_f32.ln(), [0.5, -0.5]));
        assert!(losses[1..].iter().all(|loss| loss.is_nan()), "{losses:?}");
        assert!(gradients[1..].as_flattened().iter().all(|dx| dx.is_nan()), "{gradients:?}");
    })
}

#[test]
fn huge_logits_overflow_nothing() -> Result<()> {
    let lanes = [[1e30, -1e30], [1e30, -1e30], [0.0, -INF]];
    in_each_walk(&lanes, &[0, 1, 1], |losses, gradients| {
        assert_eq!(losses, [0.0, 2e30, INF]);
        assert_eq!(gradients, [[0.0, 0.0], [1.0, -1.0], [1.0, -1.0]]);
    })
}

#[test]
fn the_mean_of_no_lanes_is_nan_and_their_sum_is_zero() -> Result<()> {
    for labels in [&[][..], &[5, 5]] {
        let logits = TensorRef::new(&[0.0_f32; 6], &[labels.len(), 3])?;
        let loss = CrossEntropy::new(1).ignoring(5);
        assert!(loss.apply(logits, labels)?.as_slice::<f32>()?[0].is_nan());
        assert_eq!(loss.sum().apply(logits, labels)?.as_slice::<f32>()?, [0.0]);
    }
    Ok(())
}

#[test]
fn long_sums_do_not_drift() -> Result<()> {
    const MANY: usize = 1 << 21;
    let mut logits = vec![-0.1_f32; MANY];
    logits[0] = 0.0;
    let expected = (1.0 + (MANY - 1) as f64 * f64::from(-0.1_f32).exp()).ln();
    let loss = CrossEntropy::new(1).apply(Tensor::from_vec(logits, &[1, MANY])?, [0])?;
    approx::assert_relative_eq!(loss.as_slice::<f32>()?[0], expected as f32, max_relative = 2e-7);

    let logits = TensorRef::new(&[0.0_f32; 3], &[3])?.broadcast(&[MANY / 8, 3])?;
    let loss = CrossEntropy::new(1).apply(logits, vec![2_u8; MANY / 8])?;
    assert_eq!(loss.as_slice::<f32>()?, [3_f32.ln()]);
    Ok(())
}

#[test]
fn smoothing_over_the_lowest_finite_logits_is_finite() -> Result<()> {
    for classes in [3, 20_000] {
        let mut logits = vec![f32::MIN; classes];
        logits[0] = 0.0;
        let loss = CrossEntropy::new(1)
            .smoothing(0.5)
            .apply(Tensor::from_vec(logits, &[1, classes])?, [0])?;
        let expected = f32::MAX * 0.5 * (1.0 - 1.0 / classes as f32);
        approx::assert_relative_eq!(loss.as_slice::<f32>()?[0], expected, max_relative = 1e-5);
    }
    Ok(())
}

#[test]
fn repeated_labels_are_counted_at_once() -> Result<()> {
    const HUGE: usize = 1 << 50;
    let (logits, labels) =
        (TensorRef::new(&[0.0_f32; 0], &[HUGE, 0])?, TensorRef::strided(&[-100], &[HUGE], &[0])?);
    assert_eq!(CrossEntropy::new(1).sum().apply(logits, labels)?.as_slice::<f32>()?, [0.0]);
    Ok(())
}

#[test]
fn labels_are_checked_on_every_call() -> Result<()> {
    let (mut logits, mut loss) = (Tensor::from_slice(&[1.0_f32; 6], &[2, 3])?, [7.0_f32]);
    for wrong in [3, -1, 1 << 32, i64::MIN] {
        CrossEntropy::new(1).apply(&logits, [0_i64, 2])?;
        assert_says(
            CrossEntropy::new(1).forward_training_in_place(
                &mut logits,
                [0, wrong],
                TensorMut::new(&mut loss, &[])?,
            ),
            &format!(
                "invalid label: expected one of 3 classes, counted from 0, or the ignored -100, got {wrong}"
            ),
        );
        assert_eq!((logits.as_slice::<f32>()?, loss), (&[1.0; 6][..], [7.0]));
    }
    Ok(())
}

#[test]
fn each_method_runs_its_pass() {
    let problem = Problem::new(Op::loss(1, Reduction::Mean, 0.0), &[3, 4]);
    let (op, mut it) = (CrossEntropy::new(1), Sample::drawn(problem, DataType::F32));
    it.check_apply(|[x, labels]| op.apply(x, labels));
    it.check_method(Forward, |[x, labels], [y]| op.forward(x, labels, y));
    it.check_method(ForwardTraining, |[x, labels], [dx, y]| op.forward_training(x, labels, dx, y));
    it.check_method(ForwardTrainingInPlace, |[labels], [x, y]| {
        op.forward_training_in_place(x, labels, y)
    });
    it.check_method(Backward, |[x, labels, dy], [dx]| op.backward(x, labels, dy, dx));
    it.check_method(BackwardInPlace, |[labels, dy], [x]| op.backward_in_place(x, labels, dy));
}

#[test]
fn a_bare_number_as_d_loss_selects_no_f64_code() -> Result<()> {
    let (x, mut y) = ([-3.0_f32, 3.0], [0.0_f32; 2]);
    let (logits, labels) = (TensorRef::new(&x, &[1, 2])?, [0]);
    let inputs = [logits, labels.tensor()?, 1.0.tensor()?];
    let outputs = [TensorMut::new(&mut y, &[1, 2])?.into()];
    let plan = CrossEntropy::new(1).plan(Backward, &inputs, &outputs)?;
    assert!(!plan.reason().contains("f64"), "{plan:?}");
    Ok(())
}

#[test]
fn u32_serves_as_labels() -> Result<()> {
    let x = Tensor::from_vec(vec![0.0_f32, 1.0, 2.0, 3.0], &[2, 2])?;
    let loss = CrossEntropy::new(1).per_lane().ignoring(u32::MAX.into());
    let by_i64 = loss.apply(&x, [1, i64::from(u32::MAX)])?;
    assert_eq!(loss.apply(&x, [1, u32::MAX])?.as_slice::<f32>()?, by_i64.as_slice::<f32>()?);
    assert!(loss.apply(&x, [0, 2_u32]).is_err());
    Ok(())
}
