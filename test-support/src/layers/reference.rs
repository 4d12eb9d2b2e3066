//! Each result of a layer, by its definition in f64.

use std::iter::zip;

use onednn::primitive::Role::{self, *};
use onednn::primitive::{PoolingAlgorithm, Reduction};

use super::problem::{Inputs, Layer, Over, Problem, Slide};
use crate::array::{Array, for_each_index};

impl Problem {
    /// A bias, a scale, a shift or the statistics may be missing from the inputs.
    pub fn result(&self, role: Role, inputs: &Inputs) -> Array {
        match self.layer {
            _ if matches!(role, DiffBias | DiffShift) => inputs[&DiffDst].sum_to(&self.dims(role)),
            Layer::Pooling { algorithm, ref slides } => {
                self.pooled(algorithm, slides, role, inputs)
            }
            Layer::Norm { over, epsilon, is_frozen } => {
                self.normalised(over, epsilon, is_frozen, role, inputs)
            }
            Layer::Reduce(function) => self.reduced(function, role, inputs),
            _ => self.product(role, inputs),
        }
    }

    fn zeros(&self, role: Role) -> Array {
        Array::from_fn(&self.dims(role), |_| 0.0)
    }

    /// Each of x, w and y is the sum of the products of the other two.
    fn product(&self, role: Role, inputs: &Inputs) -> Array {
        let (order, factors) = match role {
            Dst => ([2, 0, 1], [Src(0), Weights]),
            DiffSrc => ([0, 1, 2], [Weights, DiffDst]),
            _ => ([1, 0, 2], [Src(0), DiffDst]),
        };
        let ([a, b], mut result) = (factors.map(|role| &inputs[&role].values), self.zeros(role));
        self.for_each_term(|at| result.values[at[order[0]]] += a[at[order[1]]] * b[at[order[2]]]);
        match inputs.get(&Bias).filter(|_| role == Dst) {
            Some(bias) => Array::from_fn(&self.y, |index| result.at(index) + bias.at(index)),
            None => result,
        }
    }

    /// Visits the positions in x, w and y of each term.
    fn for_each_term(&self, mut visit: impl FnMut([usize; 3])) {
        let [x, w, y] =
            [Src(0), Weights, Dst].map(|role| Array { dims: self.dims(role), values: Vec::new() });
        let last = x.dims.len() - 1;
        if let Layer::Convolution { slides, groups } = &self.layer {
            let (channels, [x_plane, w_plane, y_plane]) =
                (w.dims[1], [&x, &w, &y].map(|array| array.stride(1)));
            return for_each_index(&[&[1, 1], &y.dims[2..]].concat(), |index| {
                let (taps, window) = (self.taps(slides, index).0, y.position(index));
                for plane in 0..y.dims[0] * y.dims[1] {
                    let (image, output) = (plane / y.dims[1], plane % y.dims[1]);
                    let first = image * x.dims[1] + output / (y.dims[1] / groups) * channels;
                    for channel in 0..channels {
                        let starts =
                            [(first + channel) * x_plane, (output * channels + channel) * w_plane];
                        for (tap, position) in &taps {
                            visit([
                                starts[0] + position,
                                starts[1] + tap,
                                plane * y_plane + window,
                            ]);
                        }
                    }
                }
            });
        }
        for_each_index(&y.dims, |index| {
            let (at, mut origin) = (y.position(index), index.to_vec());
            origin[last] = 0;
            let row = x.position(&origin);
            let (column, step) = match self.layer {
                Layer::Linear => (index[last] * x.dims[last], 1),
                _ => (w.position(&[&index[..last - 1], &[0, index[last]]].concat()), w.dims[last]),
            };
            (0..x.dims[last]).for_each(|term| visit([row + term, column + term * step, at]));
        });
    }

    /// For an element of y, each tap that meets x with its position in a channel, and how many meet the padded x.
    fn taps(&self, slides: &[Slide], index: &[usize]) -> (Vec<(usize, usize)>, usize) {
        let (mut taps, mut padded) = (vec![(0, 0)], 1);
        for (slide, (&input, &window)) in zip(slides, zip(&self.x[2..], &index[2..])) {
            let reached =
                (0..slide.kernel).map(|tap| (tap, window * slide.stride + tap * slide.dilation));
            padded *=
                reached.clone().filter(|(_, at)| *at < slide.before + input + slide.after).count();
            let inside =
                reached.filter(|(_, at)| (slide.before..slide.before + input).contains(at));
            let extended = |(outer, start): (usize, usize)| {
                inside.clone().map(move |(tap, at)| {
                    (outer * slide.kernel + tap, start * input + at - slide.before)
                })
            };
            taps = taps.into_iter().flat_map(extended).collect();
        }
        (taps, padded)
    }

    fn pooled(
        &self,
        algorithm: PoolingAlgorithm,
        slides: &[Slide],
        role: Role,
        inputs: &Inputs,
    ) -> Array {
        let (x, mut result) = (&inputs[&Src(0)], self.zeros(role));
        let mut at = 0;
        for_each_index(&self.y, |index| {
            let ((taps, padded), plane) =
                (self.taps(slides, index), (index[0] * self.x[1] + index[1]) * x.stride(1));
            let mut members = Vec::from_iter(taps.iter().map(|(_, position)| plane + position));
            // As in PyTorch, the last NaN counts.
            let first_greatest = |a: usize, b: usize| {
                if x.values[b] > x.values[a] || x.values[b].is_nan() { b } else { a }
            };
            if algorithm == PoolingAlgorithm::Max {
                members = Vec::from_iter(members.into_iter().reduce(first_greatest));
            }
            let count = if algorithm == PoolingAlgorithm::AverageWithPadding {
                padded
            } else {
                members.len()
            };
            if role == Dst && count == 0 {
                result.values[at] = f64::NEG_INFINITY;
            }
            for member in members {
                match role {
                    Dst => result.values[at] += x.values[member] / count as f64,
                    _ => result.values[member] += inputs[&DiffDst].values[at] / count as f64,
                }
            }
            at += 1;
        });
        result
    }

    fn normalised(
        &self,
        over: Over,
        epsilon: f64,
        is_frozen: bool,
        role: Role,
        inputs: &Inputs,
    ) -> Array {
        let (x, statistic) = (&inputs[&Src(0)], self.dims(Variance));
        let each = |value: &dyn Fn(&[usize]) -> f64| Array::from_fn(&self.x, value);
        let average = |all: &Array| {
            let sums = all.sum_to(&statistic);
            sums.map(|sum| sum / (all.values.len() / sums.values.len()) as f64)
        };
        let centre = |all: &Array| {
            if matches!(over, Over::Rms(_)) { self.zeros(Mean) } else { average(all) }
        };
        let mean = inputs.get(&Mean).cloned().unwrap_or_else(|| centre(x));
        let centred = each(&|index| x.at(index) - mean.at(index));
        let variance =
            inputs.get(&Variance).cloned().unwrap_or_else(|| average(&centred.map(|x| x * x)));
        let by_deviation =
            |index: &[usize], value: f64| value / (variance.at(index) + epsilon).sqrt();
        let normal = each(&|index| by_deviation(index, centred.at(index)));
        let parameter =
            |role, default, index: &[usize]| inputs.get(&role).map_or(default, |all| all.at(index));
        match role {
            Mean => mean,
            Variance => variance.clone(),
            Dst => each(&|index| {
                normal.at(index) * parameter(Scale, 1.0, index) + parameter(Shift, 0.0, index)
            }),
            DiffScale => inputs[&DiffDst].zip(&normal, |dy, x| dy * x).sum_to(&self.dims(role)),
            _ => {
                let dy = each(&|index| inputs[&DiffDst].at(index) * parameter(Scale, 1.0, index));
                let (offset, slope) = (centre(&dy), average(&dy.zip(&normal, |dy, x| dy * x)));
                let own_part =
                    |index: &[usize]| offset.at(index) + normal.at(index) * slope.at(index);
                each(&|index| {
                    by_deviation(
                        index,
                        dy.at(index) - if is_frozen { 0.0 } else { own_part(index) },
                    )
                })
            }
        }
    }

    fn reduced(&self, function: Reduction, role: Role, inputs: &Inputs) -> Array {
        let (start, join): (f64, fn(f64, f64) -> f64) = match function {
            Reduction::Max => (f64::NEG_INFINITY, f64::max),
            Reduction::Min => (f64::INFINITY, f64::min),
            Reduction::Product => (1.0, |a, b| a * b),
            _ => (0.0, |a, b| a + b),
        };
        let (x, mut y) = (&inputs[&Src(0)], self.zeros(Dst).map(|_| start));
        for_each_index(&self.x, |index| {
            let at = y.position(index);
            let (old, new) = (y.values[at], x.at(index));
            y.values[at] = if old.is_nan() || new.is_nan() { f64::NAN } else { join(old, new) };
        });
        let is_extreme = start.is_infinite();
        let counts =
            Array::from_fn(&self.x, |index| f64::from(!is_extreme || x.at(index) == y.at(index)));
        let shares = counts
            .sum_to(&self.y)
            .map(|count| if function == Reduction::Sum { 1.0 } else { count });
        match role {
            Dst if function == Reduction::Mean => y.zip(&shares, |sum, count| sum / count),
            Dst => y,
            _ => Array::from_fn(&self.x, |index| {
                counts.at(index) * inputs[&DiffDst].at(index) / shares.at(index)
            }),
        }
    }
}
