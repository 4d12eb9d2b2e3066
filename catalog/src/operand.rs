//! A tensor of an operator: its name, its dims, and what it holds.

use onednn::DataType::{self, Bool, I32, I64, U8, U32};

use crate::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub name: Name,
    pub dims: Vec<usize>,
    pub contents: Contents,
    pub source: Source,
}

/// What makes sense as the values of a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    /// What the operator works on, which may hold special values.
    Data,
    /// Any finite numbers, as in a gradient or a bias.
    Ordinary,
    /// A factor of sums that have so many terms.
    Weights { terms: usize },
    /// Any finite numbers, though a network's lie between 0 and 1.
    Slopes,
    /// Any finite numbers, though they serve best between -1 and 1, as sines and keys do.
    Small,
    /// Numbers that keep away from 0.
    Divisors,
    /// Numbers above 0.
    Variances,
    /// Numbers near 1.
    Temperatures,
    /// 0 at each place that is masked out.
    Mask,
    /// Whole numbers from 0 to `most`.
    Lengths { most: usize },
    /// Whole numbers below `classes`.
    Labels { classes: usize, data_type: DataType },
    /// Places along an axis of this length.
    Positions { len: usize },
    /// Where a pooling found its maxima among so many taps. They have no reference.
    Indices { taps: usize },
}

/// How a pass that reads the tensor comes by it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// It is an argument of the method.
    Argument,
    /// It is an argument that a forward pass computed, so that not all values make sense.
    /// [`Problem::reference`](crate::Problem::reference) gives those that go with an x.
    Saved,
    /// The operator holds it as a setting.
    Held,
    /// The operator could hold it, but does not. Its gradient is still an output, and may be skipped.
    Absent,
}

impl Operand {
    pub(crate) fn new(name: Name, dims: &[usize], contents: Contents) -> Self {
        Self { name, dims: dims.to_vec(), contents, source: Source::Argument }
    }

    pub(crate) fn data(name: Name, dims: &[usize]) -> Self {
        Self::new(name, dims, Contents::Data)
    }

    pub(crate) fn saved(self) -> Self {
        Self { source: Source::Saved, ..self }
    }

    pub(crate) fn held_if(self, is_held: bool) -> Self {
        Self { source: if is_held { Source::Held } else { Source::Absent }, ..self }
    }
}

impl Contents {
    /// The types that the tensor may have, or none if they are those of the operator's data.
    pub fn types(&self) -> &[DataType] {
        match self {
            Self::Mask => &[Bool, U8],
            Self::Lengths { .. } => &[I32, U32, I64],
            Self::Positions { .. } => &[I64, I32, U32],
            Self::Labels { data_type, .. } => std::slice::from_ref(data_type),
            Self::Indices { taps: ..=255 } => &[U8],
            Self::Indices { .. } => &[I32],
            _ => &[],
        }
    }
}
