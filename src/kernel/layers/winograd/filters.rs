//! The weights as points.

use std::array::from_fn;

use super::{PANEL, POINTS};
use crate::kernel::layers::row::{Row, Sheet};
use crate::{DataType, Result, Tensor};

pub(crate) struct WinogradFilters {
    /// Of the dims `[panels, POINTS, inputs, PANEL]`.
    points: Tensor,
}

impl WinogradFilters {
    /// The weights are row-major, with the dims `[outputs, inputs, 3, 3]`.
    pub(crate) fn new(weights: &[f32], inputs: usize) -> Result<Self> {
        let (kernels, _) = weights.as_chunks::<9>();
        let panels = (kernels.len() / inputs).div_ceil(PANEL);
        let mut points = Tensor::zeros(&[panels, POINTS, inputs, PANEL], DataType::F32)?;
        let all = points.as_mut_slice::<f32>()?;
        for (panel, kernels) in kernels.chunks(PANEL * inputs).enumerate() {
            for input in 0..inputs {
                for (output, kernel) in kernels[input..].iter().step_by(inputs).enumerate() {
                    for (point, value) in points_of(kernel).as_flattened().iter().enumerate() {
                        all[((panel * POINTS + point) * inputs + input) * PANEL + output] =
                            *value as f32;
                    }
                }
            }
        }
        Ok(Self { points })
    }

    pub(crate) fn size(&self) -> usize {
        self.points.layout().len() * size_of::<f32>()
    }

    /// The matrices of all points of one panel, one below the other.
    pub(super) fn panel(&self, panel: usize) -> Sheet<'_> {
        let rows = POINTS * self.points.dims()[2];
        let all = Row::of(self.points.as_slice().expect("it is plain")).folded(PANEL);
        all.narrow_rows(panel * rows, rows)
    }
}

fn points_of(kernel: &[f32; 9]) -> [[f64; 4]; 4] {
    let spread = |[a, b, c]: [f64; 3]| [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c];
    let columns: [_; 3] = from_fn(|column| spread(from_fn(|row| kernel[3 * row + column].into())));
    from_fn(|row| spread(columns.map(|column| column[row])))
}
