//! The walk of the element-wise vector kernels over rows of contiguous elements.

use super::{Fill, Full, Partial, Port, Vector};
use crate::kernel::Strided;

/// From this many quads on, a row repays a partial one that aligns the others' stores.
const ALIGNED_ROW_QUADS: usize = 8;

/// Quads that have the same elements. Each pair is of rows and columns.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct Grid {
    pub(in crate::kernel) start: [usize; 2],
    pub(in crate::kernel) counts: [usize; 2],
    /// From one quad to the next.
    pub(in crate::kernel) steps: [usize; 2],
}

/// What a kernel does with the quads of a plane.
pub(in crate::kernel) trait Visitor {
    fn visit<F: Fill>(&self, grid: Grid, fill: F);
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
    pub(in crate::kernel) fn port<V: Vector>(&self, operand: &Strided<2>) -> Port {
        let [row_stride, column_stride] = operand.strides;
        let operand = Strided { streams: operand.streams && !self.across_rows, ..*operand };
        let pitch = if self.across_rows { row_stride } else { V::WIDTH * column_stride };
        Port::new(&operand, pitch)
    }

    /// Visits each quad, for a kernel that stores into `output` at `origin`.
    #[inline(always)]
    pub(in crate::kernel) fn for_each<V: Vector>(
        &self,
        output: &Strided<2>,
        origin: *mut u8,
        visitor: impl Visitor,
    ) {
        let (height, width) =
            if self.across_rows { (4_usize, V::WIDTH) } else { (1, 4 * V::WIDTH) };
        let writer = self.port::<V>(output);
        let aligns = writer.streams() || self.columns >= ALIGNED_ROW_QUADS * 4 * V::WIDTH;
        // A row that streams has a quad or more, so this looks about 1,000 elements ahead.
        let rows_ahead = (1024 >> (self.columns | 1).ilog2()).max(1);
        let mut row = 0;
        while row < self.rows {
            let rows = (self.rows - row).min(height);
            if writer.streams() {
                let later = output.element(origin, row + rows_ahead, 0);
                writer.prefetch_ends(later, self.columns);
            }
            let mut lead_in =
                if aligns { writer.lead_in(output.element(origin, row, 0)) } else { 0 };
            // Rows that are not aligned one by one are all cut alike.
            let repeats = if aligns { 1 } else { ((self.rows - row) >> height.ilog2()).max(1) };
            let grid = |column, count| Grid {
                start: [row, column],
                counts: [repeats, count],
                steps: [height, width],
            };
            let mut column = 0;
            loop {
                if rows == height && lead_in == 0 && column + width <= self.columns {
                    let count = (self.columns - column) >> width.ilog2();
                    visitor.visit(grid(column, count), Full);
                    column += count * width;
                }
                let wanted = if lead_in > 0 { lead_in.min(width) } else { width };
                let count = (self.columns - column).min(wanted);
                if count == 0 {
                    break;
                }
                let per_vector = if self.across_rows { count } else { V::WIDTH };
                visitor.visit(grid(column, 1), Partial::packed(rows * count, per_vector));
                (column, lead_in) = (column + count, lead_in.saturating_sub(count));
            }
            row += height * repeats;
        }
        writer.finish();
    }
}
