//! Relu, leaky relu and prelu, forward and backward.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::vector::{
    Fill, Plane, Port, QUAD, Quad, Source, VectorKernel, WIDTH, quad, specialises,
};
use super::{Addresses, Operand};
use crate::DataType::{self, Bf16, F16, F32};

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
    /// x again, if forward.
    dy: Operand<2>,
    slope: Slope,
    /// The type of all tensors, if they share one and have long rows.
    uniform_type: Option<DataType>,
}

impl Rectifier {
    pub(crate) fn new(
        wanted: Wanted,
        dims: [usize; 2],
        operands: &[Operand<2>],
        slope: Slope,
    ) -> Self {
        let (output, x, dy) =
            (operands[0], operands[1], operands[if wanted == Wanted::Output { 1 } else { 2 }]);
        let is_uniform = [x, dy].iter().all(|input| input.data_type == output.data_type)
            && !Plane::new(dims).goes_across_rows();
        Self {
            wanted,
            dims,
            output,
            x,
            dy,
            slope,
            uniform_type: is_uniform.then_some(output.data_type),
        }
    }

    /// Writes `formula(x, dy, row, column, fill)` for each quad. Without a dy, x stands in for it.
    ///
    /// Each loop is a function of its own: unoptimised, they would need a megabyte of stack together.
    /// If `BY_TYPE`, rows of one type get a loop in which that type is a constant. If `SELECTS`,
    /// each result is 0 or an input.
    ///
    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`].
    #[inline(never)]
    unsafe fn map<S: Simd, const HAS_DY: bool, const BY_TYPE: bool, const SELECTS: bool>(
        &self,
        simd: S,
        at: Addresses,
        formula: impl Fn(Quad<S>, Quad<S>, usize, usize, Fill) -> Quad<S> + Copy,
    ) {
        macro_rules! run_with {
            ($plane:expr, $source:expr, |$operand:ident| $known:expr) => {
                simd.vectorize(
                    #[inline(always)]
                    move || {
                        let [output, x, dy, _] = quad!(|i| {
                            let $operand = [self.output, self.x, self.dy, self.x][i];
                            $known
                        });
                        let (plane, source): (Plane, Source) = ($plane, $source);
                        let (x_port, dy_port) = (plane.port(&x), plane.port(&dy));
                        plane.for_each(
                            &output,
                            at[0],
                            #[inline(always)]
                            |writer, row, column, fill| {
                                // SAFETY: the plane's walk names only elements inside `dims`.
                                unsafe {
                                    let x = x_port.load(simd, x.element(at[1], row, column), fill);
                                    let dy = if HAS_DY {
                                        dy_port.load(simd, dy.element(at[2], row, column), fill)
                                    } else {
                                        x
                                    };
                                    writer.storing(source).store(
                                        simd,
                                        output.element(at[0], row, column),
                                        fill,
                                        formula(x, dy, row, column, fill),
                                    );
                                }
                            },
                        );
                    },
                )
            };
        }
        if const { BY_TYPE && specialises::<S>() } {
            match self.uniform_type {
                Some(F32) => {
                    return run_with!(
                        Plane::along_rows(self.dims),
                        const { if SELECTS { Source::Selected } else { Source::Computed } },
                        |operand| operand.assuming_rows_of(F32)
                    );
                }
                Some(Bf16) => {
                    return run_with!(
                        Plane::along_rows(self.dims),
                        const { if SELECTS { Source::Selected } else { Source::Computed } },
                        |operand| operand.assuming_rows_of(Bf16)
                    );
                }
                Some(F16) => {
                    return run_with!(
                        Plane::along_rows(self.dims),
                        const { if SELECTS { Source::Selected } else { Source::Computed } },
                        |operand| operand.assuming_rows_of(F16)
                    );
                }
                _ => {}
            }
        }
        run_with!(Plane::new(self.dims), Source::Any, |operand| operand);
    }
}

/// A slope of 0 is relu, so it gives 0 even for an infinite value.
#[inline(always)]
fn times<S: Simd>(slope: f32x8<S>, value: f32x8<S>) -> f32x8<S> {
    slope.simd_eq(0.0).select(zero(value.simd), slope * value)
}

impl VectorKernel for Rectifier {
    fn name(&self) -> &'static str {
        "native:rectifier"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, _: f64) {
        // The formula for one vector, of x, dy and the slopes if they are a tensor.
        macro_rules! map {
            ($has_dy:literal, $selects:literal, |$x:ident, $dy:pat_param| $result:expr) => {
                self.map::<S, $has_dy, true, $selects>(
                    simd,
                    *at,
                    #[inline(always)]
                    move |x, dy, _, _, _| {
                        quad!(|i| {
                            let ($x, $dy) = (x[i], dy[i]);
                            $result
                        })
                    },
                )
            };
            ($has_dy:literal, $slopes:ident, |$x:ident, $dy:pat_param, $slope:ident| $result:expr) => {{
                let (plane, origin) = (Plane::new(self.dims), at[2 + usize::from($has_dy)]);
                self.map::<S, $has_dy, false, false>(
                    simd,
                    *at,
                    #[inline(always)]
                    move |x, dy, row, column, fill| {
                        let slopes = load_slopes(
                            simd,
                            &$slopes,
                            plane,
                            $slopes.element(origin, row, column),
                            fill,
                        );
                        quad!(|i| {
                            let ($x, $dy, $slope) = (x[i], dy[i], slopes[i]);
                            $result
                        })
                    },
                )
            }};
        }
        // The tests of the two directions differ for a NaN, which passes forward but gets no gradient.
        // SAFETY: the caller's promise carries over, and the slopes are read where x is.
        unsafe {
            match (self.wanted, self.slope) {
                // With a NaN, x86's `max` returns its second operand and Arm's returns NaN.
                (Wanted::Output, Slope::Constant(0.0)) => {
                    map!(false, true, |x, _| zero(simd).max(x))
                }
                (Wanted::Output, Slope::Constant(a)) => {
                    map!(false, false, |x, _| x.simd_le(0.0).select(x * a, x))
                }
                (Wanted::Output, Slope::Tensor(slopes)) => {
                    map!(false, slopes, |x, _, a| x.simd_le(0.0).select(times(a, x), x))
                }
                (Wanted::InputGradient, Slope::Constant(0.0)) => {
                    map!(true, true, |x, dy| x.simd_gt(0.0).select(dy, zero(simd)))
                }
                (Wanted::InputGradient, Slope::Constant(a)) => {
                    map!(true, false, |x, dy| x.simd_gt(0.0).select(dy, dy * a))
                }
                (Wanted::InputGradient, Slope::Tensor(slopes)) => {
                    map!(true, slopes, |x, dy, a| x.simd_gt(0.0).select(dy, times(a, dy)))
                }
                (Wanted::SlopeGradient, _) => {
                    map!(true, false, |x, dy| x.simd_gt(0.0).select(zero(simd), x * dy))
                }
            }
        }
    }
}

#[inline(always)]
fn zero<S: Simd>(simd: S) -> f32x8<S> {
    f32x8::splat(simd, 0.0)
}

/// # Safety
///
/// `from` and `fill` name slopes inside the plane.
#[inline(always)]
unsafe fn load_slopes<S: Simd>(
    simd: S,
    slopes: &Operand<2>,
    plane: Plane,
    from: *mut u8,
    fill: Fill,
) -> Quad<S> {
    let port = plane.port(slopes);
    // SAFETY: a slope is read only for a vector that has elements.
    unsafe {
        if slopes.strides[1] != 0 {
            return port.load(simd, from, fill);
        }
        quad!(|i| {
            let from = from.wrapping_add(i * port.pitch);
            let slope = match slopes.data_type {
                _ if fill.count(i) == 0 => 0.0,
                F32 => from.cast::<f32>().read(),
                _ => slopes.read(from) as f32,
            };
            f32x8::splat(simd, slope)
        })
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
        quad!(|i| x[i].simd_gt(0.0).select(sum[i], x[i].mul_add(dy[i], sum[i])))
    }
}

impl VectorKernel for SlopeSums {
    fn name(&self) -> &'static str {
        "native:rectifier"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, _: f64) {
        let ([rows, columns], totals) = (self.dims, self.operands[0]);
        let zero = [zero(simd); 4];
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
