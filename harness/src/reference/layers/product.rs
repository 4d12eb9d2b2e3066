//! Matrix products and convolutions, an element at a time, so that large ones can be sampled.

use fastrand::Rng;

use super::input;
use super::window::Taps;
use crate::choices::Op;
use crate::layer::{Product, Role};
use crate::reference::Known;
use crate::workload::Workload;

const SEED: u64 = 2;

/// An output that takes more multiplications is sampled, with about this many.
const BUDGET: usize = 4_000_000;
const MIN_SAMPLE: usize = 256;

/// The `len` elements of an output, each a sum of so many terms, or a sample of them.
fn sums(len: usize, terms: usize, element: impl Fn(usize) -> f64) -> Known {
    let count = (BUDGET / terms).max(MIN_SAMPLE);
    if len <= count {
        return Vec::from_iter((0..len).map(element)).into();
    }
    let mut rng = Rng::with_seed(SEED);
    // The ends are where padding and a kernel's remainders meet.
    let sample = Vec::from_iter((0..count).map(|_| rng.usize(..len)).chain([0, len - 1]));
    Known { values: sample.iter().copied().map(element).collect(), sample: Some(sample) }
}

/// The coordinates of an element of a row-major tensor.
fn coordinates([_, middle, inner]: [usize; 3], index: usize) -> [usize; 3] {
    [index / inner / middle, index / inner % middle, index % inner]
}

pub fn matrices(workload: &Workload, output: Role) -> Known {
    let Product { batch, rows, terms, columns } = workload.case.product();
    let is_transposed = workload.case.op == Op::Linear;
    let [x, w, dy] = [Role::X, Role::W, Role::Dy].map(|role| input(workload, role));
    let x = |b, row, term| x[(b * rows + row) * terms + term];
    let dy = |b, row, column| dy[(b * rows + row) * columns + column];
    let w = |b: usize, term: usize, column: usize| match is_transposed {
        true => w[column * terms + term],
        false => w[(b * terms + term) * columns + column],
    };
    let (dims, len): (_, usize) = match output {
        Role::Y => ([batch, rows, columns], terms),
        Role::Dx => ([batch, rows, terms], columns),
        _ if is_transposed => ([batch, columns, terms], rows),
        _ => ([batch, terms, columns], rows),
    };
    sums(dims.iter().product(), len, |index| {
        let [b, i, j] = coordinates(dims, index);
        let term = |k: usize| -> f64 {
            match output {
                Role::Y => x(b, i, k) * w(b, k, j),
                Role::Dx => dy(b, i, k) * w(b, j, k),
                _ if is_transposed => dy(b, k, i) * x(b, k, j),
                _ => x(b, k, i) * dy(b, k, j),
            }
        };
        (0..len).map(term).sum()
    })
}

pub fn convolution(workload: &Workload, output: Role) -> Known {
    let (case, taps) = (&workload.case, Taps::of(&workload.case));
    let x_dims @ [images, channels, _] = [case.x_dims()[0], case.x_dims()[1], taps.inputs];
    let w_dims @ [filters, depth, _] = [case.weight_dims()[0], case.weight_dims()[1], taps.count];
    let (y_dims, filters_in_group) = ([images, filters, taps.outputs], filters / case.groups());
    let [x, w, dy] = [Role::X, Role::W, Role::Dy].map(|role| input(workload, role));
    // `d` counts the channels that a filter sees, which are those of its group.
    let x = |image: usize, filter: usize, d: usize, position: usize| {
        x[(image * channels + filter / filters_in_group * depth + d) * taps.inputs + position]
    };
    let w = |filter: usize, d: usize, tap: usize| w[(filter * depth + d) * taps.count + tap];
    let dy = |image: usize, filter: usize, window: usize| {
        dy[(image * filters + filter) * taps.outputs + window]
    };
    match output {
        Role::Y => sums(y_dims.iter().product(), depth * taps.count, |index| {
            let [image, filter, window] = coordinates(y_dims, index);
            let at_tap = |(tap, position)| {
                (0..depth).map(|d| x(image, filter, d, position) * w(filter, d, tap)).sum::<f64>()
            };
            taps.of_window(window).map(at_tap).sum()
        }),
        Role::Dx => sums(x_dims.iter().product(), filters_in_group * taps.count, |index| {
            let [image, channel, position] = coordinates(x_dims, index);
            let at_tap = |tap| {
                let window = taps.window(position, tap)?;
                let group = (0..filters_in_group).map(|f| channel / depth * filters_in_group + f);
                Some(group.map(|f| dy(image, f, window) * w(f, channel % depth, tap)).sum::<f64>())
            };
            (0..taps.count).filter_map(at_tap).sum()
        }),
        _ => sums(w_dims.iter().product(), images * taps.outputs, |index| {
            let [filter, d, tap] = coordinates(w_dims, index);
            let in_window = |window| {
                let position = taps.position(window, tap)?;
                let term = |image| x(image, filter, d, position) * dy(image, filter, window);
                Some((0..images).map(term).sum::<f64>())
            };
            (0..taps.outputs).filter_map(in_window).sum()
        }),
    }
}
