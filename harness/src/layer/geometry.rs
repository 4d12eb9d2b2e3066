//! The sizes that follow from a layer's shape and window, once `rules` has accepted them.

use super::window::Sizes;
use super::{Layer, WindowAxis};
use crate::case::Case;
use crate::choices::Op;

/// A matmul or a linear layer, as `batch` products of a `rows` × `terms` and a `terms` × `columns` matrix.
#[derive(Clone, Copy)]
pub struct Product {
    pub batch: usize,
    pub rows: usize,
    pub terms: usize,
    pub columns: usize,
}

impl Case {
    pub fn x_dims(&self) -> &[usize] {
        &self.shapes.parts()[0]
    }

    pub fn weight_dims(&self) -> &[usize] {
        &self.shapes.parts()[1]
    }

    /// Weights of rank 2 make one matrix of all the rows of x.
    pub fn product(&self) -> Product {
        let (x, w) = (self.x_dims(), self.weight_dims());
        let (batch, terms) = (w[..w.len() - 2].iter().product(), x[x.len() - 1]);
        let columns = if self.op == Op::Linear { w[0] } else { w[w.len() - 1] };
        Product { batch, rows: x.iter().product::<usize>() / batch / terms, terms, columns }
    }

    /// Those of a convolution, whose weights have the channels of one group. Others have 1.
    pub fn groups(&self) -> usize {
        if self.op == Op::Convolution { self.x_dims()[1] / self.weight_dims()[1] } else { 1 }
    }

    /// Empty for an operator that has no window.
    pub fn window_axes(&self) -> Vec<WindowAxis> {
        let Some(layer @ (Layer::Convolution | Layer::Pooling)) = self.op.layer() else {
            return Vec::new();
        };
        let axis = |(axis, &input): (usize, &usize)| {
            let given = |sizes: &Option<Sizes>| sizes.as_ref().map(|sizes| sizes.along(axis));
            let (kernel, usual_stride) = match (layer, given(&self.window.kernel)) {
                (Layer::Convolution, _) => (self.weight_dims()[2 + axis], 1),
                (_, Some(kernel)) => (kernel, kernel),
                (_, None) => (input, 1),
            };
            WindowAxis {
                input,
                kernel,
                stride: given(&self.window.stride).unwrap_or(usual_stride),
                padding: given(&self.window.padding).unwrap_or(0),
                dilation: given(&self.window.dilation).unwrap_or(1),
            }
        };
        self.x_dims()[2..].iter().enumerate().map(axis).collect()
    }
}
