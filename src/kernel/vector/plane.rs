//! The walk of the element-wise vector kernels over rows of contiguous elements.

use super::{Fill, Full, Partial, Port, Vector};
use crate::kernel::Operand;

/// From this many quads on, a row repays a partial one that aligns the others' stores.
const ALIGNED_ROW_QUADS: usize = 8;

/// What a kernel does with the quad that starts at a row and a column.
pub(in crate::kernel) trait Visitor {
    fn visit(&self, row: usize, column: usize, fill: impl Fill);
}

/// Covers `rows × columns` elements with quads: four vectors of one row or, where rows are short,
/// one each of four rows.
#[derive(Clone, Copy, Debug)]
pub(in crate::kernel) struct Plane {
    rows: usize,
    columns: usize,
    across_rows: bool,
}

impl Plane {
    #[inline(always)]
    pub(in crate::kernel) fn new<V: Vector>([rows, columns]: [usize; 2]) -> Self {
        let quad = 4 * V::WIDTH;
        Self { rows, columns, across_rows: rows >= 4 && columns < 2 * quad && columns != quad }
    }

    #[inline(always)]
    pub(in crate::kernel) fn port<V: Vector>(&self, operand: &Operand<2>) -> Port {
        let [row_stride, column_stride] = operand.strides;
        let operand = Operand { streams: operand.streams && !self.across_rows, ..*operand };
        let pitch = if self.across_rows { row_stride } else { V::WIDTH * column_stride };
        Port::new(&operand, V::WIDTH, pitch)
    }

    /// Visits each quad, for a kernel that stores into `output` at `origin`.
    #[inline(always)]
    pub(in crate::kernel) fn for_each<V: Vector>(
        &self,
        output: &Operand<2>,
        origin: *mut u8,
        visitor: impl Visitor,
    ) {
        let (height, width) = if self.across_rows { (4, V::WIDTH) } else { (1, 4 * V::WIDTH) };
        let writer = self.port::<V>(output);
        let aligns = writer.streams() || self.columns >= ALIGNED_ROW_QUADS * 4 * V::WIDTH;
        let mut row = 0;
        while row < self.rows {
            let rows = (self.rows - row).min(height);
            let mut lead_in =
                if aligns { writer.lead_in(output.element(origin, row, 0)) } else { 0 };
            let mut column = 0;
            loop {
                if rows == height && lead_in == 0 {
                    while column + width <= self.columns {
                        visitor.visit(row, column, Full);
                        column += width;
                    }
                }
                let wanted = if lead_in > 0 { lead_in.min(width) } else { width };
                let count = (self.columns - column).min(wanted);
                if count == 0 {
                    break;
                }
                let per_vector = if self.across_rows { count } else { V::WIDTH };
                visitor.visit(row, column, Partial::packed(rows * count, per_vector));
                (column, lead_in) = (column + count, lead_in.saturating_sub(count));
            }
            row += height;
        }
        writer.finish();
    }
}
