//! The walk of the element-wise vector kernels over rows of contiguous elements.

use super::{Fill, Port, QUAD, WIDTH};
use crate::kernel::Operand;

/// Covers `rows × columns` elements with quads: 32 elements of one row, or, where rows are short,
/// 8 elements each of four rows.
#[derive(Clone, Copy, Debug)]
pub(in crate::kernel) struct Plane {
    rows: usize,
    columns: usize,
    across_rows: bool,
}

impl Plane {
    /// A walk along the rows, however short they are.
    #[inline(always)]
    pub(in crate::kernel) fn along_rows([rows, columns]: [usize; 2]) -> Self {
        Self { rows, columns, across_rows: false }
    }

    #[inline(always)]
    pub(in crate::kernel) fn goes_across_rows(self) -> bool {
        self.across_rows
    }

    #[inline(always)]
    pub(in crate::kernel) fn new([rows, columns]: [usize; 2]) -> Self {
        let across_rows = rows >= 4 && columns < 2 * QUAD && columns != QUAD;
        Self { rows, columns, across_rows }
    }

    #[inline(always)]
    pub(in crate::kernel) fn port(&self, operand: &Operand<2>) -> Port {
        let [row_stride, column_stride] = operand.strides;
        Port::new(operand, if self.across_rows { row_stride } else { WIDTH * column_stride })
    }

    /// Calls `visit(writer, row, column, fill)` for each quad, which is to store into `output` at `origin`.
    /// Full quads get copies of `visit` with no checks for a tail, and one with none for the request.
    #[inline(always)]
    pub(in crate::kernel) fn for_each(
        &self,
        output: &Operand<2>,
        origin: *mut u8,
        mut visit: impl FnMut(Port, usize, usize, Fill),
    ) {
        let (height, width) = if self.across_rows { (4, WIDTH) } else { (1, QUAD) };
        let writer = self.port(output);
        let mut row = 0;
        while row < self.rows {
            let rows = (self.rows - row).min(height);
            let mut lead_in =
                if self.across_rows { 0 } else { writer.lead_in(output.element(origin, row, 0)) };
            let mut column = 0;
            loop {
                while rows == height && writer.is_plain() && column + width <= self.columns {
                    visit(writer.assuming_plain(), row, column, Fill::FULL);
                    column += width;
                }
                while rows == height && lead_in == 0 && column + width <= self.columns {
                    visit(writer, row, column, Fill::FULL);
                    column += width;
                }
                let count = (self.columns - column).min(if lead_in > 0 { lead_in } else { width });
                if count == 0 {
                    break;
                }
                visit(
                    writer,
                    row,
                    column,
                    if self.across_rows {
                        Fill::packed(rows * count, count)
                    } else {
                        Fill::contiguous(count)
                    },
                );
                (column, lead_in) = (column + count, 0);
            }
            row += height;
        }
        writer.finish();
    }
}
