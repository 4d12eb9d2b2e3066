//! The steps of a product on our kernels, where oneDNN has only reference code. Each tile is a block of c, and
//! takes all its terms.

use super::few_rows::{has_dense_columns, has_few_rows, on_columns, on_panels};
use super::fusion::Extras;
use crate::kernel::layers::block_product::{BlockProduct, Factor, Lines, PANEL};
use crate::plan::{Shaped, TILE, Tile, Tiling, Whole};
use crate::{DataType, Result};

/// A block has up to this many rows and columns, so that it stays in the second-level cache beside some terms of a.
const LARGEST_BLOCK: [usize; 2] = [144, 256];

/// The kernel is fastest on multiples of this many rows and columns.
const SMALLEST_BLOCK: [usize; 2] = [24, PANEL];

/// This many multiply-adds take as long as copying one element.
const PRODUCTS_PER_COPY: usize = 4;

/// Some blocks of equal length along one axis of c.
#[derive(Clone, Copy)]
struct EqualBlocks {
    start: usize,
    count: usize,
    len: usize,
}

impl EqualBlocks {
    /// The whole blocks of `len` in an axis of `total`, and then the rest.
    fn covering(total: usize, len: usize) -> impl Iterator<Item = Self> {
        let whole = Self { start: 0, count: total / len, len };
        let rest = Self { start: total - total % len, count: 1, len: total % len };
        [whole, rest].into_iter().filter(|run| run.count > 0 && run.len > 0)
    }

    /// One block that has all of an axis.
    fn all(len: usize) -> Self {
        Self { start: 0, count: 1, len }
    }

    /// The same blocks, counted in panels.
    fn in_panels(self) -> Self {
        Self { start: self.start / PANEL, len: self.len.div_ceil(PANEL), ..self }
    }
}

/// Views some matrices as `[batch…, blocks down, blocks across, rows, columns]`.
fn grid(matrices: &Shaped, [down, across]: [EqualBlocks; 2]) -> Shaped {
    let rows = matrices.rank() - 2;
    let cut = |shaped: &Shaped, axis, EqualBlocks { start, count, len }| {
        shaped.narrow(axis, start, count * len).pieces(axis, count, len, len)
    };
    cut(&cut(matrices, rows + 1, across), rows, down).moved(rows + 2, rows + 1)
}

/// A factor that the kernel can read where it lies.
struct BlockOperand {
    /// Packed panels are a matrix with a column for each panel.
    matrices: Shaped,
    lines: Lines,
}

impl BlockOperand {
    fn of(whole: &mut Whole<'_, '_>, factor: &Shaped) -> Result<Self> {
        let last = factor.rank() - 1;
        let is_plain = (0..=last).all(|axis| factor.block(axis) == 1);
        let is_contiguous = |axis| is_plain && (factor.stride(axis) == 1 || factor.dims[axis] == 1);
        Ok(match (is_contiguous(last), is_contiguous(last - 1)) {
            (true, _) => Self { matrices: factor.clone(), lines: Lines::Rows },
            (_, true) => Self { matrices: factor.clone(), lines: Lines::Columns },
            _ => Self { matrices: whole.dense(factor)?, lines: Lines::Rows },
        })
    }

    fn factor(&self) -> Factor {
        Factor { data_type: self.matrices.data_type(), lines: self.lines }
    }

    /// The bytes of a part of it, with its lines as rows.
    fn bytes_of(&self, part: &Shaped) -> Shaped {
        if self.lines == Lines::Rows { part.bytes() } else { part.transposed().bytes() }
    }
}

/// Computes c = a·b, with the bias and the residual.
pub(super) fn in_blocks(
    whole: &mut Whole<'_, '_>,
    [a, b, c]: [&Shaped; 3],
    extras: &Extras,
) -> Result<()> {
    let (terms, has_few_rows) = (a.dims[a.rank() - 1], has_few_rows(whole.backend(), [a, b]));
    let b = match extras.is_packed.then(|| b.packed_in_panels(PANEL)).flatten() {
        Some(desc) if has_few_rows => return on_panels(whole, [a, b, c], &desc, extras),
        None if has_few_rows && has_dense_columns(b) => {
            return on_columns(whole, [a, b, c], extras);
        }
        Some(desc) => {
            let dims = [desc.padded_dims()[1] / PANEL, desc.padded_dims()[0] * PANEL];
            let panels = whole.packed_as(b, &desc, b.data_type(), &dims)?;
            BlockOperand { matrices: panels.transposed(), lines: Lines::Panels }
        }
        None => BlockOperand::of(whole, b)?,
    };
    let a = BlockOperand::of(whole, a)?;
    whole.prefers_kernels("oneDNN has no tuned code for it on this CPU");

    let addends = extras.bias.iter().chain(&extras.residual);
    let addends = addends.map(|addend| addend.with_rank(c.rank()).broadcast(&c.dims));
    let like_c = Vec::from_iter([c.clone()].into_iter().chain(addends));
    let work = c.len().saturating_mul(terms.div_ceil(PRODUCTS_PER_COPY)).max(b.matrices.len());
    let [height, width] = block_dims(&like_c, whole.threads_for(work));
    let &[.., rows, columns] = &c.dims[..] else { unreachable!("it is a matrix") };
    whole.in_parallel(work, |whole| {
        for down in EqualBlocks::covering(rows, height) {
            for across in EqualBlocks::covering(columns, width) {
                let of_b = if b.lines == Lines::Panels { across.in_panels() } else { across };
                let all_of_b = EqualBlocks::all(b.matrices.dims[c.rank() - 2]);
                let mut grids = Vec::from_iter(like_c.iter().map(|it| grid(it, [down, across])));
                grids.push(a.bytes_of(&grid(&a.matrices, [down, EqualBlocks::all(terms)])));
                grids.push(b.bytes_of(&grid(&b.matrices, [all_of_b, of_b])));
                let kernel =
                    BlockProduct { a: a.factor(), b: b.factor(), terms, columns: across.len };
                let tiling = Tiling { heads: 1, tail: 2, budget: Some(TILE) };
                whole.tiles_of(&Vec::from_iter(&grids), tiling, &|tile, parts| {
                    on_tile(tile, kernel, &parts)
                })?;
            }
        }
        Ok(())
    })
}

/// The rows and columns of a block. They shrink until each thread has some blocks, and are whole blocks of each
/// tensor's own layout.
fn block_dims(like_c: &[Shaped], threads: usize) -> [usize; 2] {
    /// With this many blocks for each thread, the last one holds the others up only a little.
    const ENOUGH: usize = 4;
    let (batch, matrix) = like_c[0].dims.split_last_chunk::<2>().expect("it is a matrix");
    let wanted = if threads > 1 { (ENOUGH * threads).div_ceil(batch.iter().product()) } else { 1 };
    let mut counts = [0, 1].map(|axis| matrix[axis].div_ceil(LARGEST_BLOCK[axis]));
    let len = |counts: [usize; 2], axis: usize| matrix[axis].div_ceil(counts[axis]);
    while counts[0] * counts[1] < wanted {
        let divisible = [0, 1].into_iter().filter(|&axis| len(counts, axis) > SMALLEST_BLOCK[axis]);
        let Some(longer) = divisible.max_by_key(|&axis| len(counts, axis)) else { break };
        counts[longer] *= 2;
    }
    [0, 1].map(|axis| {
        let blocks = like_c.iter().map(|it| it.block(batch.len() + axis));
        len(counts, axis)
            .next_multiple_of(SMALLEST_BLOCK[axis])
            .next_multiple_of(blocks.fold(1, usize::max))
    })
}

/// `parts` has some blocks of c, then those of its addends, and then the bytes of a and b.
fn on_tile(tile: &mut Tile<'_, '_>, kernel: BlockProduct, parts: &[Shaped]) -> Result<()> {
    let [c, addends @ .., a, b] = parts else { unreachable!("a product has three tensors") };
    let dims = [c.dims[0], c.dims[1], kernel.columns.next_multiple_of(PANEL)];
    let padded = tile.local(DataType::F32, &dims);
    let scratch = kernel.scratch_dims(c.dims[1]).map(|dims| tile.local(DataType::F32, &dims));
    tile.run(kernel, &Vec::from_iter([&padded].into_iter().chain(&scratch)), &[a, b])?;
    let sums = padded.narrow(2, 0, kernel.columns);
    addends.iter().try_for_each(|addend| tile.copy(&sums.accumulating(true), addend))?;
    tile.copy(c, &sums)
}
