//! Where our own kernels run in the layers of `Backend::OneDnn`. docs/onednn-faults.md has the same list.

use onednn::Pass::{self, Backward};
use onednn::{Activation, Backend, Format};
use onednn_catalog::{
    Fold, Fused, Interpolation, NormOp, Op, Over, Pool, PoolingOp, Problem, ReduceOp, ResizeOp,
    Slide,
};
use onednn_test_support::contexts::default_context;
use onednn_test_support::operators::{Sample, overwrite};

pub const IMAGES: &[usize] = &[2, 8, 6, 6];

/// The passes of a layer whose plans run a kernel of ours, with plain and with channels-last images.
pub fn passes_with_our_kernels(problem: &Problem) -> [Vec<Pass>; 2] {
    let (mut sample, context) =
        (Sample::distinct(problem.clone()), default_context(Backend::OneDnn));
    [Format::Plain, Format::ChannelsLast].map(|format| {
        for image in sample.tensors.values_mut().filter(|tensor| tensor.dims().len() == 4) {
            *image = image.to_format(format).unwrap();
        }
        let runs_ours = |&pass: &Pass| {
            let plan =
                sample.with_call(pass, &context, |call, _, y| call.plan(&overwrite(y))).unwrap();
            assert_ne!(plan.implementation(), "none", "{problem:?}: {plan:?}");
            plan.implementation().contains("native:")
        };
        problem.op.signatures().iter().map(|signature| signature.pass).filter(runs_ours).collect()
    })
}

fn reduction(fold: Fold) -> Problem {
    Problem::new(Op::Reduce(ReduceOp { fold, axes: vec![1, 3], keep_dims: false }), IMAGES)
}

fn global(pool: Pool) -> Problem {
    Problem::pooling(pool, IMAGES, &[Slide::new(6, 1, 0); 2])
}

#[test]
fn these_layers_run_on_primitives_alone() {
    let padded = [Slide::new(3, 1, 1); 2];
    let average = PoolingOp::new(Pool::AverageWithPadding, IMAGES, &[Slide::new(3, 3, 1); 2]);
    let scaled = |over| Op::Norm(NormOp { has_shift: false, ..NormOp::new(over) });
    let activation = Some(Activation::Gelu);
    for problem in [
        Problem::matmul(&[5, 2, 2], &[5, 2, 2]),
        Problem::linear(&[1, 8], 6).fusing(Fused::BIASED),
        Problem::linear(&[6, 6], 6).fusing(Fused {
            has_bias: false,
            has_residual: true,
            activation,
        }),
        Problem::convolution(IMAGES, 8, 1, &padded).fusing(Fused::BIASED),
        Problem::convolution(IMAGES, 8, 8, &padded),
        Problem::pooling(Pool::Max, IMAGES, &[Slide::new(2, 2, 0); 2]),
        Problem::new(Op::Pooling(PoolingOp { ceil_mode: true, ..average }), IMAGES),
        global(Pool::Max),
        Problem::new(scaled(Over::Batch), IMAGES),
        Problem::new(scaled(Over::Layer(1)), IMAGES),
        reduction(Fold::Sum),
    ] {
        assert_eq!(passes_with_our_kernels(&problem), [[]; 2], "{problem:?}");
    }
}

/// So do two norms, which `norms.rs` tests.
#[test]
fn these_layers_run_our_kernels_in_their_gradients_alone() {
    for problem in [Fold::Mean, Fold::Max, Fold::Min].map(reduction) {
        assert_eq!(passes_with_our_kernels(&problem), [[Backward]; 2], "{problem:?}");
    }
}

#[test]
fn a_global_average_is_a_mean_unless_it_is_channels_last() {
    let passes = passes_with_our_kernels(&global(Pool::AverageWithPadding));
    assert_eq!(passes, [vec![Backward], vec![]]);
}

/// The tests of every layer let oneDNN refuse these, since it has them only for some settings.
#[test]
fn an_even_adaptive_pooling_and_two_ways_to_resize_run_on_primitives_alone() {
    let resize = |interpolation| {
        let resize = ResizeOp { interpolation, aligns_corners: false, size: vec![12, 18] };
        Problem::new(Op::Resize(resize), IMAGES)
    };
    for problem in [
        Problem::adaptive_pooling(Pool::Max, IMAGES, &[2, 3]),
        Problem::adaptive_pooling(Pool::AverageWithPadding, IMAGES, &[2, 3]),
        resize(Interpolation::NearestExact),
        resize(Interpolation::Linear),
    ] {
        assert_eq!(passes_with_our_kernels(&problem), [[]; 2], "{problem:?}");
    }
}
