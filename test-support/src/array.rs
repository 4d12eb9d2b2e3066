//! Row-major arrays of f64, on which the references compute.

use std::iter::zip;

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
}

/// Visits every index in row-major order. The dims of an empty array may overflow a product.
pub fn for_each_index(dims: &[usize], mut visit: impl FnMut(&[usize])) {
    let (mut index, mut is_done) = (vec![0; dims.len()], dims.contains(&0));
    while !is_done {
        visit(&index);
        is_done = zip(&mut index, dims).rev().all(|(i, &dim)| {
            *i = if *i + 1 == dim { 0 } else { *i + 1 };
            *i == 0
        });
    }
}

/// The offset of every index in row-major order, given what each position on each axis adds.
pub fn offsets(axes: &[Vec<usize>]) -> Vec<usize> {
    axes.iter().fold(vec![0], |starts, axis| {
        let mut offsets = Vec::with_capacity(starts.len() * axis.len());
        starts.iter().for_each(|start| offsets.extend(axis.iter().map(|step| start + step)));
        offsets
    })
}

pub fn with_dim(dims: &[usize], axis: usize, len: usize) -> Vec<usize> {
    let mut dims = dims.to_vec();
    dims[axis] = len;
    dims
}

impl Array {
    pub fn from_fn(dims: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let mut values = Vec::new();
        for_each_index(dims, |index| values.push(value(index)));
        Self { dims: dims.to_vec(), values }
    }

    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let len = parts.iter().map(|part| part.dims[axis]).sum();
        let (dims, mut values) = (with_dim(&parts[0].dims, axis, len), Vec::new());
        for row in 0..dims[..axis].iter().product() {
            for part in parts {
                let row_len = part.dims[axis] * part.stride(axis);
                values.extend(&part.values[row * row_len..][..row_len]);
            }
        }
        Self { dims, values }
    }

    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let (stride, mut values) = (self.stride(axis), Vec::new());
        for row in 0..self.dims[..axis].iter().product() {
            values.extend(&self.values[(row * self.dims[axis] + start) * stride..][..len * stride]);
        }
        Self { dims: with_dim(&self.dims, axis, len), values }
    }

    pub fn stride(&self, axis: usize) -> usize {
        self.dims.iter().skip(axis + 1).product()
    }

    /// Dims of length 1 broadcast.
    pub fn position(&self, index: &[usize]) -> usize {
        zip(index, &self.dims)
            .fold(0, |flat, (i, &dim)| if dim == 1 { flat } else { flat * dim + i })
    }

    pub fn at(&self, index: &[usize]) -> f64 {
        self.values[self.position(index)]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        self.zip(self, |value, _| function(value))
    }

    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            dims: self.dims.clone(),
            values: zip(&self.values, &other.values).map(|(&a, &b)| function(a, b)).collect(),
        }
    }

    pub fn reshaped(&self, dims: &[usize]) -> Self {
        Self { dims: dims.to_vec(), values: self.values.clone() }
    }

    /// Repeats along the dims that are 1.
    pub fn stretched(&self, dims: &[usize]) -> Self {
        Self::from_fn(dims, |index| self.at(index))
    }

    /// Sums along the dims that are 1 in `dims`.
    pub fn sum_to(&self, dims: &[usize]) -> Self {
        let (mut sums, mut terms) = (Self::from_fn(dims, |_| 0.0), self.values.iter());
        for_each_index(&self.dims, |index| {
            let position = sums.position(index);
            sums.values[position] += terms.next().unwrap();
        });
        sums
    }
}
