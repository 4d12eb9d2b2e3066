//! Where the taps of a window fall, and the poolings.

use super::input;
use crate::case::Case;
use crate::choices::Op;
use crate::layer::{Role, WindowAxis};
use crate::workload::Workload;

/// Positions of x, windows and taps are each counted in row-major order over the spatial axes.
pub struct Taps {
    /// Each with its number of windows.
    axes: Vec<(WindowAxis, usize)>,
    pub count: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Taps {
    pub fn of(case: &Case) -> Self {
        let axes = case.window_axes();
        Self {
            count: axes.iter().map(|axis| axis.kernel).product(),
            inputs: axes.iter().map(|axis| axis.input).product(),
            outputs: axes.iter().map(WindowAxis::output).product(),
            axes: axes.iter().map(|axis| (*axis, axis.output())).collect(),
        }
    }

    /// The position that a window's tap reads, unless it is padding.
    pub fn position(&self, mut window: usize, mut tap: usize) -> Option<usize> {
        let (mut position, mut step) = (0, 1);
        for (axis, windows) in self.axes.iter().rev() {
            let padded = window % windows * axis.stride + tap % axis.kernel * axis.dilation;
            position += step * padded.checked_sub(axis.padding).filter(|&at| at < axis.input)?;
            (window, tap, step) = (window / windows, tap / axis.kernel, step * axis.input);
        }
        Some(position)
    }

    /// The window that reads a position with this tap, if one does.
    pub fn window(&self, mut position: usize, mut tap: usize) -> Option<usize> {
        let (mut window, mut step) = (0, 1);
        for (axis, windows) in self.axes.iter().rev() {
            let padded = position % axis.input + axis.padding;
            let start = padded.checked_sub(tap % axis.kernel * axis.dilation)?;
            if !start.is_multiple_of(axis.stride) || start / axis.stride >= *windows {
                return None;
            }
            window += step * (start / axis.stride);
            (position, tap, step) = (position / axis.input, tap / axis.kernel, step * windows);
        }
        Some(window)
    }

    /// Each tap that falls on x, with its position.
    pub fn of_window(&self, window: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).filter_map(move |tap| Some((tap, self.position(window, tap)?)))
    }
}

/// An average counts the padding, and the first of equal maxima gets the gradient.
pub fn pooling(workload: &Workload, output: Role) -> Vec<f64> {
    let (case, taps) = (&workload.case, Taps::of(&workload.case));
    let planes = case.x_dims()[0] * case.x_dims()[1];
    let [x, dy] = [Role::X, Role::Dy].map(|role| input(workload, role));
    let mut results =
        vec![0.0; planes * if output == Role::Y { taps.outputs } else { taps.inputs }];
    for window in 0..taps.outputs {
        let positions = Vec::from_iter(taps.of_window(window).map(|(_, position)| position));
        for plane in 0..planes {
            let at = plane * taps.outputs + window;
            let mut link = |source: usize, share: f64| match output {
                Role::Y => results[at] += share * x[source],
                _ => results[source] += share * dy[at],
            };
            let sources = positions.iter().map(|position| plane * taps.inputs + position);
            if case.op == Op::MaxPool {
                let first =
                    sources.reduce(|best, next| if x[next] > x[best] { next } else { best });
                link(first.expect("with half a kernel of padding, a window meets x"), 1.0);
            } else {
                sources.for_each(|source| link(source, 1.0 / taps.count as f64));
            }
        }
    }
    results
}
