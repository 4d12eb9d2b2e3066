//! A layer with its dims, whoever runs it. Its tensors go by their roles.

use std::collections::HashMap;

use onednn::primitive::{PoolingAlgorithm, Reduction, Role, Window};

use crate::array::Array;
use crate::random::Random;

/// A window along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Over {
    Batch,
    /// So many last axes.
    Layer(usize),
    Rms(usize),
}

#[derive(Clone, Debug)]
pub enum Layer {
    /// With the dims of the second factor, which has the rank of x.
    Matmul(Vec<usize>),
    Linear,
    Convolution {
        slides: Vec<Slide>,
        groups: usize,
    },
    /// The dims of y tell whether it rounds up.
    Pooling {
        algorithm: PoolingAlgorithm,
        slides: Vec<Slide>,
    },
    /// If it is frozen, its statistics are constants.
    Norm {
        over: Over,
        epsilon: f64,
        is_frozen: bool,
    },
    Reduce(Reduction),
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub layer: Layer,
    pub x: Vec<usize>,
    pub y: Vec<usize>,
}

pub type Inputs = HashMap<Role, Array>;

impl Slide {
    pub const fn new(kernel: usize, stride: usize, padding: usize) -> Self {
        Self { kernel, stride, dilation: 1, before: padding, after: padding }
    }

    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    pub fn output(&self, input: usize) -> usize {
        (input + self.before + self.after - self.span()) / self.stride + 1
    }

    /// The kernel, the stride, the dilation, and the padding before and after.
    pub fn lists(slides: &[Self]) -> [Vec<usize>; 5] {
        let numbers = |s: &Self| [s.kernel, s.stride, s.dilation, s.before, s.after];
        std::array::from_fn(|index| slides.iter().map(|slide| numbers(slide)[index]).collect())
    }

    pub fn window(slides: &[Self]) -> Window {
        let [_, stride, dilation, before, after] = Self::lists(slides);
        Window::default().stride(&stride).dilation(&dilation).padding(&before).end_padding(&after)
    }
}

impl Problem {
    pub fn convolution(x: &[usize], outputs: usize, groups: usize, slides: &[Slide]) -> Self {
        Self::sliding(Layer::Convolution { slides: slides.to_vec(), groups }, x, outputs, slides)
    }

    pub fn pooling(algorithm: PoolingAlgorithm, x: &[usize], slides: &[Slide]) -> Self {
        Self::sliding(Layer::Pooling { algorithm, slides: slides.to_vec() }, x, x[1], slides)
    }

    fn sliding(layer: Layer, x: &[usize], channels: usize, slides: &[Slide]) -> Self {
        let positions = slides.iter().zip(&x[2..]).map(|(slide, &input)| slide.output(input));
        Self { layer, x: x.to_vec(), y: [x[0], channels].into_iter().chain(positions).collect() }
    }

    pub fn matmul(a: &[usize], b: &[usize]) -> Self {
        let mut y = Vec::from_iter(a.iter().zip(b).map(|(&a, &b)| if a == 1 { b } else { a }));
        y[a.len() - 2..].copy_from_slice(&[a[a.len() - 2], b[b.len() - 1]]);
        Self { layer: Layer::Matmul(b.to_vec()), x: a.to_vec(), y }
    }

    pub fn norm(over: Over, x: &[usize]) -> Self {
        Self {
            layer: Layer::Norm { over, epsilon: 0.01, is_frozen: false },
            x: x.to_vec(),
            y: x.to_vec(),
        }
    }

    pub fn is_product(&self) -> bool {
        matches!(self.layer, Layer::Matmul(_) | Layer::Linear | Layer::Convolution { .. })
    }

    /// Those of a vector have the rank of y, and 1 for each axis along which it broadcasts.
    pub fn dims(&self, role: Role) -> Vec<usize> {
        use Role::*;
        let (x, y) = (&self.x, &self.y);
        let keeping = |keeps: &dyn Fn(usize) -> bool| {
            Vec::from_iter((0..y.len()).map(|axis| if keeps(axis) { y[axis] } else { 1 }))
        };
        match (role, &self.layer) {
            (Src(_) | DiffSrc, _) => x.clone(),
            (Dst | DiffDst | PostOp(_), _) => y.clone(),
            (Weights | DiffWeights, Layer::Matmul(b)) => b.clone(),
            (Weights | DiffWeights, Layer::Linear) => vec![y[y.len() - 1], x[x.len() - 1]],
            (Weights | DiffWeights, Layer::Convolution { slides, groups }) => {
                [&[y[1], x[1] / groups][..], &Slide::lists(slides)[0]].concat()
            }
            (_, Layer::Matmul(_) | Layer::Linear) => keeping(&|axis| axis + 1 == y.len()),
            (_, &Layer::Norm { over: Over::Layer(axes) | Over::Rms(axes), .. }) => {
                keeping(&|axis| (axis + axes < y.len()) == matches!(role, Mean | Variance))
            }
            _ => keeping(&|axis| axis == 1),
        }
    }

    /// The same without the axes along which a vector broadcasts, as the crate takes it.
    pub fn given_dims(&self, role: Role) -> Vec<usize> {
        use Role::*;
        let dims = self.dims(role);
        match (role, &self.layer) {
            (Src(_) | DiffSrc | Dst | DiffDst | PostOp(_) | Weights | DiffWeights, _) => dims,
            (_, Layer::Matmul(_) | Layer::Linear) => dims[dims.len() - 1..].to_vec(),
            (_, &Layer::Norm { over: Over::Layer(axes) | Over::Rms(axes), .. }) => {
                let (rows, features) = dims.split_at(dims.len() - axes);
                if matches!(role, Mean | Variance) { rows } else { features }.to_vec()
            }
            _ => vec![dims[1]],
        }
    }

    /// Values that every type holds exactly, and whose products add up exactly in f32.
    pub fn values(&self, role: Role, dims: &[usize], random: &mut Random) -> Array {
        let is_product = matches!(self.layer, Layer::Reduce(Reduction::Product));
        Array::from_fn(dims, |_| {
            let sign = if role == Role::Variance || random.one_in(2) { 1.0 } else { -1.0 };
            match is_product {
                true => sign * (1.0 + f64::from(random.one_in(64)) / 16.0),
                false => sign * (1 + 2 * random.below(16)) as f64 / 16.0,
            }
        })
    }

    /// About the multiply-adds of its reference.
    pub fn cost(&self) -> f64 {
        let volume = |dims: &[usize]| dims.iter().map(|&dim| dim.max(1) as f64).product::<f64>();
        let terms = match &self.layer {
            Layer::Matmul(_) | Layer::Linear => volume(&self.x[self.x.len() - 1..]),
            Layer::Convolution { .. } => volume(&self.dims(Role::Weights)[1..]),
            Layer::Pooling { slides, .. } => volume(&Slide::lists(slides)[0]),
            Layer::Norm { .. } | Layer::Reduce(_) => 1.0,
        };
        // Making and checking an element costs more than a term.
        volume(&self.y) * terms + 40.0 * (volume(&self.x) + volume(&self.y) + terms)
    }
}
