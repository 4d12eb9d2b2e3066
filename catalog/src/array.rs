//! Row-major arrays of f64, on which the references compute, and the arithmetic of their dims.

use std::iter::zip;

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn from_fn(dims: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let mut values = Vec::new();
        for_each_index(dims, |index| values.push(value(index)));
        Self { dims: dims.to_vec(), values }
    }

    /// Dims of length 1 broadcast.
    pub fn at(&self, index: &[usize]) -> f64 {
        let step = |flat, (i, &dim): (&usize, &usize)| if dim == 1 { flat } else { flat * dim + i };
        self.values[zip(index, &self.dims).fold(0, step)]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self { dims: self.dims.clone(), values: self.iter().map(function).collect() }
    }

    pub fn iter(&self) -> impl Iterator<Item = f64> {
        self.values.iter().copied()
    }

    /// The values, broadcast to `dims`.
    pub fn spread(&self, dims: &[usize]) -> impl Iterator<Item = f64> {
        sources(&self.dims, dims).map(|position| self.values[position])
    }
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

/// For each element of `dims`, the position of the one that broadcasts to it from the dims `own`.
/// As in NumPy, the two are aligned at their ends.
pub fn sources(own: &[usize], dims: &[usize]) -> impl Iterator<Item = usize> + use<> {
    let step = |axis| if own[axis] == 1 { 0 } else { stride(own, axis) };
    let mut steps = (0..own.len()).rev().map(step);
    let axis = |&dim: &usize| Counter { dim, step: steps.next().unwrap_or(0), index: 0 };
    let (mut fastest_first, mut next) = (Vec::from_iter(dims.iter().rev().map(axis)), 0);
    (0..volume(dims)).map(move |_| {
        let position = next;
        for axis in &mut fastest_first {
            (axis.index, next) = (axis.index + 1, next + axis.step);
            if axis.index < axis.dim {
                break;
            }
            (axis.index, next) = (0, next - axis.dim * axis.step);
        }
        position
    })
}

struct Counter {
    dim: usize,
    step: usize,
    index: usize,
}

/// Adds up a term for each element of `dims`, along the axes on which `own` broadcasts.
pub fn sum_to(own: &[usize], dims: &[usize], terms: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0; volume(own)];
    zip(sources(own, dims), terms).for_each(|(position, term)| sums[position] += term);
    sums
}

/// The number of elements. It saturates, since some problems are too vast to be run.
pub fn volume(dims: &[usize]) -> usize {
    dims.iter().copied().fold(1, usize::saturating_mul)
}

pub fn stride(dims: &[usize], axis: usize) -> usize {
    volume(dims.get(axis + 1..).unwrap_or_default())
}

/// A negative axis counts from the end, and a scalar has one axis.
pub fn resolve(axis: isize, dims: &[usize]) -> usize {
    axis.rem_euclid(dims.len().max(1) as isize) as usize
}

pub fn with_dim(dims: &[usize], axis: usize, len: usize) -> Vec<usize> {
    let mut dims = dims.to_vec();
    dims[axis] = len;
    dims
}

pub fn without(dims: &[usize], axis: usize) -> Vec<usize> {
    zip(0.., dims).filter(|&(other, _)| other != axis).map(|(_, &dim)| dim).collect()
}

/// The dims, with 1 for each axis whose bit is set.
pub fn with_ones(dims: &[usize], ones: u32) -> Vec<usize> {
    zip(0.., dims).map(|(axis, &dim)| if ones >> axis & 1 == 1 { 1 } else { dim }).collect()
}

/// A bit for each axis along which `own` broadcasts to `dims`, or which it lacks.
pub fn ones_of(own: &[usize], dims: &[usize]) -> u32 {
    let is_kept = |axis: usize| own.iter().nth_back(dims.len() - 1 - axis) == Some(&dims[axis]);
    (0..dims.len()).map(|axis| u32::from(!is_kept(axis)) << axis).sum()
}

/// The dims that both broadcast to.
pub fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let rank = a.len().max(b.len());
    zip(with_rank(a, rank), with_rank(b, rank)).map(|(a, b)| if a == 1 { b } else { a }).collect()
}

/// The dims, after as many ones as give them this rank.
pub fn with_rank(dims: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank - dims.len()], dims].concat()
}
