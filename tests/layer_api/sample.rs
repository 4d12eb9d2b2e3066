//! Any layer with all its tensors, behind one set of methods.

use std::fmt;

use fastrand::Rng;
use onednn::{
    BatchNorm, Context, Convolution, DataType, Format, LayerNorm, Layout, Linear, Matmul, Output,
    PackedWeights, Pass, Plan, Pooling, PoolingIndices, Reduce, Reorder, Result, RmsNorm, Tensor,
    TensorRef,
};

/// A layer that holds no tensors yet. The comments name the inputs that follow x.
#[derive(Clone, Copy, Debug)]
pub enum Layer {
    /// b.
    Matmul,
    /// w and the bias.
    Linear(Linear<'static>),
    /// w and the bias.
    Convolution(Convolution<'static>),
    Pooling(Pooling<'static>),
    /// The scale and the shift. It trains.
    BatchNorm(BatchNorm<'static>),
    /// The scale and the shift. Its statistics are constants.
    FrozenBatchNorm(BatchNorm<'static>),
    /// The scale and the shift.
    LayerNorm(LayerNorm<'static>),
    /// The scale.
    RmsNorm(RmsNorm<'static>),
    Reduce(Reduce<'static>),
}

pub struct Sample {
    pub layer: Layer,
    pub inputs: Vec<Tensor>,
    /// One for each input.
    pub gradients: Vec<Tensor>,
    pub y: Tensor,
    pub dy: Tensor,
    packed: Option<PackedWeights>,
    statistics: [Tensor; 2],
    indices: PoolingIndices,
}

/// Evenly spaced in (-1, 1) and shuffled: none tie, and their sums round.
pub fn distinct(dims: &[usize], seed: u64) -> Tensor {
    let len: usize = dims.iter().product();
    let mut values = Vec::from_iter((0..len).map(|i| (2.0 * i as f32 + 0.7) / len as f32 - 1.0));
    Rng::with_seed(seed).shuffle(&mut values);
    Tensor::from_slice(&values, dims).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.view().to_vec().unwrap()
}

pub fn in_format(tensor: &Tensor, format: Format) -> Tensor {
    let layout = Layout::new(tensor.dims(), format).unwrap();
    Reorder::new().apply(&tensor.view(), layout, DataType::F32).unwrap()
}

impl Sample {
    /// Plain tensors, with these dims for the inputs and for y.
    pub fn new(layer: Layer, inputs: &[&[usize]], y: &[usize]) -> Self {
        let drawn = || inputs.iter().zip(1..).map(|(dims, seed)| distinct(dims, seed)).collect();
        let statistic = match layer {
            Layer::BatchNorm(_) | Layer::FrozenBatchNorm(_) => inputs[1],
            Layer::LayerNorm(_) | Layer::RmsNorm(_) => &y[..y.len() - inputs[1].len()],
            _ => &[],
        };
        let mut statistics = [distinct(statistic, 7), distinct(statistic, 8)];
        statistics[1].as_mut_slice::<f32>().unwrap().iter_mut().for_each(|value| *value += 1.5);
        Self {
            layer,
            inputs: drawn(),
            gradients: drawn(),
            y: distinct(y, 0),
            dy: distinct(y, 9),
            packed: None,
            statistics,
            indices: PoolingIndices::new(),
        }
    }

    pub fn channels_last(mut self) -> Self {
        for image in [&mut self.inputs[0], &mut self.gradients[0], &mut self.y, &mut self.dy] {
            *image = in_format(image, Format::ChannelsLast);
        }
        self
    }

    pub fn packed(self) -> Self {
        Self { packed: Some(PackedWeights::new(&self.inputs[1].view()).unwrap()), ..self }
    }

    /// So that a later pass that wrote nothing would show.
    pub fn clear_results(&mut self) {
        for result in self.gradients.iter_mut().chain([&mut self.y]) {
            *result = Tensor::zeros(*result.layout(), DataType::F32).unwrap();
        }
    }

    /// Computes y, and what `backward` needs.
    pub fn forward(&mut self, context: &Context) -> Result<()> {
        let [x, w, b] = views(&self.inputs, &self.packed);
        let (y, [mean, variance]) = (&mut self.y, &mut self.statistics);
        match self.layer {
            Layer::Matmul => Matmul::new().context(context).forward(&x, w, y),
            Layer::Linear(layer) => layer.context(context).bias(b).forward(&x, w, y),
            Layer::Convolution(layer) => layer.context(context).bias(b).forward(&x, w, y),
            Layer::Pooling(pool) => {
                pool.context(context).forward_training(&x, y, &mut self.indices)
            }
            Layer::BatchNorm(norm) => {
                norm.context(context).scale(w).shift(b).forward_training(&x, y, mean, variance)
            }
            Layer::FrozenBatchNorm(norm) => {
                let norm = norm.context(context).scale(w).shift(b);
                norm.forward(&x, &mean.view(), &variance.view(), y)
            }
            Layer::LayerNorm(norm) => {
                norm.context(context).scale(w).shift(b).forward_training(&x, y, mean, variance)
            }
            Layer::RmsNorm(norm) => {
                norm.context(context).scale(w).forward_training(&x, y, variance)
            }
            Layer::Reduce(reduce) => reduce.context(context).forward(&x, y),
        }
    }

    /// Computes every gradient.
    pub fn backward(&mut self, context: &Context) -> Result<()> {
        let ([x, w, _], dy) = (views(&self.inputs, &self.packed), self.dy.view());
        let [mean, variance] = self.statistics.each_ref().map(Tensor::view);
        let mut gradients = self.gradients.iter_mut().map(Tensor::overwrite);
        let [dx, dw, db] = [(); 3].map(|()| gradients.next().unwrap_or(Output::skip(&[])));
        match self.layer {
            Layer::Matmul => Matmul::new().context(context).backward(&x, w, &dy, dx, dw),
            Layer::Linear(layer) => {
                layer.context(context).backward_data(&dy, w, dx)?;
                layer.context(context).backward_weights(&x, &dy, dw, db)
            }
            Layer::Convolution(layer) => {
                layer.context(context).backward_data(&dy, w, dx)?;
                layer.context(context).backward_weights(&x, &dy, dw, db)
            }
            Layer::Pooling(pool) => pool.context(context).backward(&self.indices, &dy, dx),
            Layer::BatchNorm(norm) => {
                norm.context(context).scale(w).backward(&x, &mean, &variance, &dy, dx, dw, db)
            }
            Layer::FrozenBatchNorm(norm) => {
                let norm = norm.frozen().context(context).scale(w);
                norm.backward(&x, &mean, &variance, &dy, dx, dw, db)
            }
            Layer::LayerNorm(norm) => {
                norm.context(context).scale(w).backward(&x, &mean, &variance, &dy, dx, dw, db)
            }
            Layer::RmsNorm(norm) => {
                norm.context(context).scale(w).backward(&x, &variance, &dy, dx, dw)
            }
            Layer::Reduce(reduce) => reduce.context(context).backward(&x, &dy, dx),
        }
    }

    /// Plans the layer's `forward` method, and runs that plan into y.
    pub fn run_plan(&mut self, context: &Context) -> Result<Plan> {
        let [x, w, b] = views(&self.inputs, &self.packed);
        let [mean, variance] = self.statistics.each_ref().map(Tensor::view);
        let y = &mut [self.y.overwrite()];
        macro_rules! planned {
            ($layer:expr, $($input:ident),* $(; $($held:ident),*)?) => {{
                let plan = $layer.context(context).plan(Pass::Forward, &[$($input),*], y)?;
                plan.run(&[$($input,)* $($($held),*)?], y).map(|()| plan)
            }};
        }
        match self.layer {
            Layer::Matmul => planned!(Matmul::new(), x, w),
            Layer::Linear(layer) => planned!(layer.bias(b), x, w; b),
            Layer::Convolution(layer) => planned!(layer.bias(b), x, w; b),
            Layer::Pooling(pool) => planned!(pool, x),
            Layer::BatchNorm(norm) | Layer::FrozenBatchNorm(norm) => {
                planned!(norm.scale(w).shift(b), x, mean, variance; w, b)
            }
            Layer::LayerNorm(norm) => planned!(norm.scale(w).shift(b), x; w, b),
            Layer::RmsNorm(norm) => planned!(norm.scale(w), x; w),
            Layer::Reduce(reduce) => planned!(reduce, x),
        }
    }
}

/// x stands in for the inputs that a layer lacks.
fn views<'a>(inputs: &'a [Tensor], packed: &'a Option<PackedWeights>) -> [TensorRef<'a>; 3] {
    let [x, w, b] = [0, 1, 2].map(|index| inputs.get(index).unwrap_or(&inputs[0]).view());
    [x, packed.as_ref().map_or(w, PackedWeights::view), b]
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (layer, dims) = (format!("{:?}", self.layer), self.inputs.iter().map(Tensor::dims));
        let name = layer.split('(').next().unwrap();
        write!(f, "{name} from {:?} to {:?}", Vec::from_iter(dims), self.y.dims())
    }
}
