//! The operation that a case stands for.

use onednn::primitive::Role::*;
use onednn::primitive::{
    Attributes, Normalization, Operation, PoolingAlgorithm, Reduction, ResamplingAlgorithm, Window,
};
use onednn_catalog::{Fold, Interpolation, Op, Over, Pool, PoolingOp, Slide};

use super::LayerCase;
use super::Uncatalogued::{Lrn, Shuffle};

impl LayerCase {
    pub(super) fn family(&self) -> &'static str {
        if let Some(layer) = self.uncatalogued {
            return layer.family(self.output != Dst);
        }
        match (&self.problem.op, self.output) {
            (Op::Convolution(_), Dst) => "convolution",
            (Op::Convolution(_), DiffSrc) => "convolution backward data",
            (Op::Convolution(_), _) => "convolution backward weights",
            (Op::Transposed(_), Dst) => "deconvolution",
            (Op::Transposed(_), DiffSrc) => "deconvolution backward data",
            (Op::Transposed(_), _) => "deconvolution backward weights",
            (Op::Resize(_), Dst) => "linear resampling",
            (Op::Resize(_), _) => "linear resampling backward",
            (Op::Pooling(_), Dst) => "pooling",
            (Op::Pooling(_), _) => "pooling backward",
            (Op::Norm(_), Dst) => "normalization",
            (Op::Norm(_), _) => "normalization backward",
            (Op::Reduce(_), _) => "reduction",
            _ => "matmul",
        }
    }

    pub fn operation(&self) -> Operation {
        let (x, y, w, bias) = (
            &self.descs[&Src(0)],
            &self.descs[&Dst],
            self.descs.get(&Weights),
            self.descs.get(&Bias),
        );
        let slides = self.problem.op.slides();
        let each = |size: fn(&Slide) -> usize| Vec::from_iter(slides.iter().map(size));
        let window = Window::default()
            .stride(&each(|slide| slide.stride))
            .dilation(&each(|slide| slide.dilation))
            .padding(&each(|slide| slide.before))
            .end_padding(&each(|slide| slide.after));
        let operation = match &self.problem.op {
            Op::Reorder => match (self.uncatalogued, self.output) {
                (Some(Lrn(norm)), Dst) => Operation::lrn_forward(norm.settings(), x, y),
                (Some(Lrn(norm)), _) => Operation::lrn_backward(norm.settings(), x, y, x),
                (Some(Shuffle { axis, groups }), Dst) => {
                    Operation::shuffle_forward(x, y, axis, groups)
                }
                (Some(Shuffle { axis, groups }), _) => {
                    Operation::shuffle_backward(y, x, axis, groups)
                }
                _ => panic!("a reorder is no layer"),
            },
            Op::Transposed(_) => match self.output {
                Dst => Operation::deconvolution_forward(x, w.unwrap(), bias, y, window),
                DiffSrc => Operation::deconvolution_backward_data(y, w.unwrap(), x, window),
                _ => Operation::deconvolution_backward_weights(x, y, w.unwrap(), bias, window),
            },
            Op::Resize(resize) => {
                let algorithm = match resize.interpolation {
                    Interpolation::Linear => ResamplingAlgorithm::Linear,
                    _ => ResamplingAlgorithm::Nearest,
                };
                match self.output {
                    Dst => Operation::resampling_forward(algorithm, x, y),
                    _ => Operation::resampling_backward(algorithm, y, x),
                }
            }
            Op::Convolution(_) => match self.output {
                Dst => Operation::convolution_forward(x, w.unwrap(), bias, y, window),
                DiffSrc => Operation::convolution_backward_data(y, w.unwrap(), x, window),
                _ => Operation::convolution_backward_weights(x, y, w.unwrap(), bias, window),
            },
            Op::Pooling(PoolingOp { pool, kernel, .. }) => {
                let algorithm = match pool {
                    Pool::Max => PoolingAlgorithm::Max,
                    Pool::AverageWithPadding => PoolingAlgorithm::AverageWithPadding,
                    Pool::AverageWithoutPadding => PoolingAlgorithm::AverageWithoutPadding,
                };
                match self.output {
                    Dst if self.is_training => {
                        Operation::pooling_forward_training(algorithm, x, y, kernel, window)
                    }
                    Dst => Operation::pooling_forward(algorithm, x, y, kernel, window),
                    _ => Operation::pooling_backward(algorithm, y, x, kernel, window),
                }
            }
            Op::Norm(norm) => {
                let mut settings = match norm.over {
                    Over::Batch => Normalization::batch(norm.epsilon as f32),
                    Over::Layer(_) => Normalization::layer(norm.epsilon as f32),
                    Over::Rms(_) => Normalization::rms(norm.epsilon as f32),
                    Over::Groups(groups) => Normalization::group(groups, norm.epsilon as f32),
                    Over::Instance => Normalization::group(x.dims()[1], norm.epsilon as f32),
                };
                let has = |role| self.descs.contains_key(&role);
                settings = if has(Scale) { settings.scale() } else { settings };
                settings = if has(Shift) { settings.shift() } else { settings };
                settings = if self.is_training { settings.training() } else { settings };
                settings = if norm.is_frozen { settings.given_statistics() } else { settings };
                match self.output {
                    Dst => Operation::normalization_forward(settings, x, y),
                    _ => Operation::normalization_backward(settings, x, y, x),
                }
            }
            Op::Reduce(reduce) => {
                let function = match reduce.fold {
                    Fold::Sum => Reduction::Sum,
                    Fold::Mean => Reduction::Mean,
                    Fold::Max => Reduction::Max,
                    Fold::Min => Reduction::Min,
                    Fold::Product => Reduction::Product,
                    other => panic!("no primitive is drawn for {other:?}"),
                };
                Operation::reduction(function, x, y)
            }
            _ => Operation::matmul(x, w.unwrap(), bias, y),
        };
        operation.attributes(
            self.post_ops.iter().cloned().fold(Attributes::default(), Attributes::post_op),
        )
    }
}
