//! Relu, leaky relu and prelu, forward and backward.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::vector::{Fill, Plane, Port, QUAD, Quad, VectorKernel, WIDTH, quad};
use super::{Addresses, Operand};
use crate::DataType;

/// The factor of the negative branch.
#[derive(Clone, Copy)]
pub(crate) enum Slope {
    Constant(f32),
    /// An operand that is contiguous along the rows, or constant along them.
    Tensor(Operand<2>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Output,
    InputGradient,
    /// The gradient of a slope that no two elements share.
    SlopeGradient,
}

/// Operands: output, x, dy if backward, and a [`Slope::Tensor`]. All rows are contiguous.
pub(crate) struct Rectifier {
    wanted: Wanted,
    dims: [usize; 2],
    output: Operand<2>,
    x: Operand<2>,
    dy: Option<Operand<2>>,
    slope: Slope,
}

impl Rectifier {
    pub(crate) fn new(
        wanted: Wanted,
        dims: [usize; 2],
        operands: &[Operand<2>],
        slope: Slope,
    ) -> Self {
        let dy = (wanted != Wanted::Output).then(|| operands[2]);
        Self {
            wanted,
            dims,
            output: operands[0],
            x: operands[1],
            dy,
            slope,
        }
    }

    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`].
    #[inline(always)]
    unsafe fn rectify<S: Simd>(
        &self,
        simd: S,
        at: Addresses,
        slopes: impl Fn(usize, usize, Fill) -> Quad<S>,
    ) {
        let Self {
            wanted,
            output,
            x,
            dy,
            ..
        } = *self;
        let plane = Plane::new(self.dims);
        let (writer, x_port) = (plane.port(&output), plane.port(&x));
        let dy = dy.map(|dy| (dy, plane.port(&dy)));
        plane.for_each(
            &output,
            at[0],
            #[inline(always)]
            |row, column, fill| {
                // SAFETY: the plane's walk names only elements inside `dims`.
                unsafe {
                    let slope = slopes(row, column, fill);
                    let x = x_port.load(simd, x.element(at[1], row, column), fill);
                    // The two tests differ for a NaN, which passes forward but gets no gradient.
                    let result = match dy {
                        None => quad!(|i| x[i].simd_le(0.0).select(times(slope[i], x[i]), x[i])),
                        Some((dy, port)) => {
                            let dy = port.load(simd, dy.element(at[2], row, column), fill);
                            match wanted {
                                Wanted::SlopeGradient => quad!(|i| x[i]
                                    .simd_gt(0.0)
                                    .select(f32x8::splat(simd, 0.0), x[i] * dy[i])),
                                _ => quad!(|i| x[i]
                                    .simd_gt(0.0)
                                    .select(dy[i], times(slope[i], dy[i]))),
                            }
                        }
                    };
                    writer.store(simd, output.element(at[0], row, column), fill, result);
                }
            },
        );
    }
}

/// A slope of 0 is relu, so it gives 0 even for an infinite value.
#[inline(always)]
fn times<S: Simd>(slope: f32x8<S>, value: f32x8<S>) -> f32x8<S> {
    slope
        .simd_eq(0.0)
        .select(f32x8::splat(value.simd, 0.0), slope * value)
}

impl VectorKernel for Rectifier {
    fn name(&self) -> &'static str {
        "native:rectifier"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, _: f64) {
        let origin = at[2 + usize::from(self.dy.is_some())];
        // SAFETY: the caller's promise carries over; the slopes are read where x is.
        unsafe {
            match self.slope {
                Slope::Constant(0.0) => self.rectify(
                    simd,
                    *at,
                    #[inline(always)]
                    |_, _, _| [f32x8::splat(simd, 0.0); 4],
                ),
                Slope::Constant(slope) => self.rectify(
                    simd,
                    *at,
                    #[inline(always)]
                    |_, _, _| [f32x8::splat(simd, slope); 4],
                ),
                Slope::Tensor(slopes) => {
                    let port = Plane::new(self.dims).port(&slopes);
                    self.rectify(
                        simd,
                        *at,
                        #[inline(always)]
                        |row, column, fill| {
                            let from = slopes.element(origin, row, column);
                            if slopes.strides[1] != 0 {
                                return port.load(simd, from, fill);
                            }
                            quad!(|i| {
                                let from = from.wrapping_add(i * port.pitch);
                                let slope = match slopes.data_type {
                                    _ if fill.count(i) == 0 => 0.0,
                                    DataType::F32 => from.cast::<f32>().read(),
                                    _ => slopes.read(from) as f32,
                                };
                                f32x8::splat(simd, slope)
                            })
                        },
                    );
                }
            }
        }
    }
}

/// Adds Σ dy·x over x ≤ 0 to f64 totals, whose stride is 0 along the dims that are summed.
///
/// Operands: totals, x, dy. The rows of x and dy are contiguous.
pub(crate) struct SlopeSums {
    pub(crate) dims: [usize; 2],
    pub(crate) operands: [Operand<2>; 3],
}

impl SlopeSums {
    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`], and the position lies inside `dims`.
    #[inline(always)]
    unsafe fn add_terms<S: Simd>(
        &self,
        simd: S,
        at: &Addresses,
        row: usize,
        column: usize,
        sum: Quad<S>,
    ) -> Quad<S> {
        let fill = Fill::contiguous(self.dims[1] - column);
        let mut values = [sum; 2];
        for (index, value) in [1, 2].into_iter().zip(&mut values) {
            let operand = &self.operands[index];
            let port = Port::new(operand, WIDTH * operand.data_type.size());
            // SAFETY: `fill` ends with the row.
            *value = unsafe { port.load(simd, operand.element(at[index], row, column), fill) };
        }
        let [x, dy] = values;
        quad!(|i| x[i]
            .simd_gt(0.0)
            .select(sum[i], x[i].mul_add(dy[i], sum[i])))
    }
}

impl VectorKernel for SlopeSums {
    fn name(&self) -> &'static str {
        "native:rectifier"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, _: f64) {
        let ([rows, columns], totals) = (self.dims, self.operands[0]);
        let zero = [f32x8::splat(simd, 0.0); 4];
        // SAFETY: all positions lie inside `dims`, and the totals are f64.
        unsafe {
            if totals.strides[1] == 0 {
                for row in 0..rows {
                    let mut sum = zero;
                    for column in (0..columns).step_by(QUAD) {
                        sum = self.add_terms(simd, at, row, column, sum);
                    }
                    let sum = ((sum[0] + sum[1]) + (sum[2] + sum[3])).reduce_sum();
                    *totals.element(at[0], row, 0).cast::<f64>() += f64::from(sum);
                }
                return;
            }
            let rows_per_total = if totals.strides[0] == 0 { rows } else { 1 };
            for first in (0..rows).step_by(rows_per_total) {
                for column in (0..columns).step_by(QUAD) {
                    let mut sum = zero;
                    for row in first..first + rows_per_total {
                        sum = self.add_terms(simd, at, row, column, sum);
                    }
                    for i in 0..QUAD.min(columns - column) {
                        *totals.element(at[0], first, column + i).cast::<f64>() +=
                            f64::from(sum[i / WIDTH][i % WIDTH]);
                    }
                }
            }
        }
    }
}
