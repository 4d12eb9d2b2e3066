//! The layers that only `primitive` has, and that the catalog therefore lacks.

use std::iter::zip;

use onednn::primitive::Lrn;
use onednn_catalog::array::{for_each_index, offsets, stride};
use onednn_catalog::name::{DY, X};
use onednn_catalog::{Array, Arrays, Random};

use super::random::divisor;

#[derive(Clone, Copy, Debug)]
pub enum Uncatalogued {
    Lrn(LocalNorm),
    Shuffle {
        axis: usize,
        groups: usize,
    },
    /// The catalog's rounds a position that falls on a border as PyTorch does, and oneDNN's is exact.
    NearestResampling,
}

#[derive(Clone, Copy, Debug)]
pub struct LocalNorm {
    pub is_across_channels: bool,
    pub size: usize,
    pub alpha: f32,
    pub beta: f32,
    pub k: f32,
}

impl Uncatalogued {
    /// An LRN or a shuffle.
    pub(super) fn random(random: &mut Random, dims: &[usize]) -> Self {
        if random.one_in(2) {
            let axis = if random.one_in(2) { 1 } else { random.below(dims.len()) };
            return Self::Shuffle { axis, groups: divisor(random, dims[axis]) };
        }
        let is_across_channels = !random.one_in(3);
        Self::Lrn(LocalNorm {
            is_across_channels,
            size: 1 + 2 * random.below(if is_across_channels { 10 } else { 3 }),
            alpha: random.pick(&[1e-4, 0.25, 2.0]),
            beta: random.pick(&[0.75, 0.75, 1.0, 0.4]),
            k: random.pick(&[1.0, 2.0, 0.5]),
        })
    }

    pub(super) fn family(self, is_backward: bool) -> &'static str {
        match (self, is_backward) {
            (Self::Lrn(_), false) => "LRN",
            (Self::Lrn(_), true) => "LRN backward",
            (Self::Shuffle { .. }, false) => "shuffle",
            (Self::Shuffle { .. }, true) => "shuffle backward",
            (Self::NearestResampling, false) => "nearest resampling",
            (Self::NearestResampling, true) => "nearest resampling backward",
        }
    }

    /// y or, if dy is among the inputs, dx.
    pub(super) fn reference(self, y_dims: &[usize], inputs: &Arrays) -> Vec<f64> {
        let (x, dy) = (&inputs[&X], inputs.get(&DY));
        // The position of x that one of y is copied from, along an axis.
        let source: &dyn Fn(usize, usize) -> usize = match self {
            Self::Lrn(norm) => return norm.reference(x, dy),
            Self::Shuffle { axis: shuffled, groups } => &move |axis, at| match axis == shuffled {
                true => at % groups * (y_dims[axis] / groups) + at / groups,
                false => at,
            },
            Self::NearestResampling => &|axis, at| (2 * at + 1) * x.dims[axis] / (2 * y_dims[axis]),
        };
        let along =
            |axis| (0..y_dims[axis]).map(|at| source(axis, at) * stride(&x.dims, axis)).collect();
        let sources = offsets(&Vec::from_iter((0..y_dims.len()).map(along)));
        let Some(dy) = dy else { return sources.into_iter().map(|at| x.values[at]).collect() };
        let mut dx = vec![0.0; x.values.len()];
        zip(sources, dy.iter()).for_each(|(at, dy)| dx[at] += dy);
        dx
    }
}

impl LocalNorm {
    pub(super) fn settings(self) -> Lrn {
        let over = if self.is_across_channels { Lrn::across_channels } else { Lrn::within_channel };
        over(self.size).alpha(self.alpha).beta(self.beta).k(self.k)
    }

    fn reference(self, x: &Array, dy: Option<&Array>) -> Vec<f64> {
        let [alpha, beta, k] = [self.alpha, self.beta, self.k].map(f64::from);
        let axes = if self.is_across_channels { 1..2 } else { 2..x.dims.len() };
        let weight = alpha / self.size.pow(axes.len() as u32) as f64;
        let (mut result, mut at) = (vec![0.0; x.values.len()], 0);
        for_each_index(&x.dims, |index| {
            let around = |(axis, (&centre, &dim)): (usize, (&usize, &usize))| {
                let reach = if axes.contains(&axis) { self.size / 2 } else { 0 };
                let positions = centre.saturating_sub(reach)..dim.min(centre + reach + 1);
                positions.map(|position| position * stride(&x.dims, axis)).collect()
            };
            let window = offsets(&Vec::from_iter(zip(index, &x.dims).enumerate().map(around)));
            let base = k + weight * window.iter().map(|&it| x.values[it].powi(2)).sum::<f64>();
            result[at] += dy.unwrap_or(x).values[at] * base.powf(-beta);
            if let Some(dy) = dy {
                let through_base = -beta * dy.values[at] * x.values[at] * base.powf(-beta - 1.0);
                window
                    .iter()
                    .for_each(|&it| result[it] += through_base * 2.0 * weight * x.values[it]);
            }
            at += 1;
        });
        result
    }
}
