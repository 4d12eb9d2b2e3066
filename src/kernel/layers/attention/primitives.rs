//! oneDNN's primitives for one product of a tile. There is one for each of a few numbers of keys, and any other
//! number is taken in pieces of those.
#![allow(unsafe_code)]

use super::{BLOCK, PANEL};
use crate::kernel::layers::number::Number;
use crate::kernel::layers::row::{Row, Sheet};
use crate::primitive::{Attributes, MemoryDesc, Operation, PostOp, Primitive};
use crate::{DataType, Result};

/// Makes a primitive for one thread.
pub(crate) type Maker<'m> = dyn FnMut(Operation) -> Result<Primitive> + 'm;

/// How many terms share a 32-bit word.
pub(super) fn terms_per_word(data_type: DataType) -> usize {
    size_of::<f32>() / data_type.size()
}

/// oneDNN pads the terms of a panel to a multiple of 16 words.
pub(super) fn padded(terms: usize, data_type: DataType) -> usize {
    terms.max(1).next_multiple_of(16 * terms_per_word(data_type))
}

pub(super) fn rows_desc(
    dims: [usize; 2],
    data_type: DataType,
    stride: usize,
) -> Result<MemoryDesc> {
    MemoryDesc::strided(&dims, data_type, &[stride, 1])
}

pub(super) fn panels_desc(
    dims: [usize; 2],
    data_type: DataType,
    width: usize,
) -> Result<MemoryDesc> {
    let pairs = if terms_per_word(data_type) == 2 { "2a" } else { "" };
    MemoryDesc::new(&dims, data_type, format!("BA16a{width}b{pairs}").parse()?)
}

pub(super) fn adding(product: Operation) -> Operation {
    product.attributes(Attributes::default().post_op(PostOp::sum(1.0)))
}

/// Each primitive with its number of keys, from the most to the fewest.
pub(super) struct Primitives(Vec<(usize, Primitive)>);

impl Primitives {
    /// Returns `None` if there is no maker, which leaves the product to our kernel.
    pub(super) fn new(
        data_type: DataType,
        make: &mut Option<&mut Maker<'_>>,
        describe: impl Fn(usize) -> Result<Operation>,
    ) -> Result<Option<Self>> {
        let Some(make) = make else { return Ok(None) };
        let widths = [BLOCK, 2 * PANEL, PANEL, 32, 16]
            .into_iter()
            .filter(|&keys| padded(keys, data_type) == keys);
        widths
            .map(|keys| Ok((keys, make(describe(keys)?)?)))
            .collect::<Result<_>>()
            .map(|all| Some(Self(all)))
    }

    /// How many keys a product takes for `count` of them. Only its last piece can be narrower than a panel.
    pub(super) fn covered(primitives: &Option<Self>, count: usize) -> usize {
        let (Some(Self(all)), tail @ 1..) = (primitives, count % PANEL) else {
            return count.next_multiple_of(16);
        };
        count - tail
            + all.iter().rev().map(|(keys, _)| *keys).find(|&keys| keys >= tail).unwrap_or(PANEL)
    }

    /// The bytes of the scratchpad that serves all of some products.
    pub(super) fn scratchpad_size(products: &[&Option<Self>]) -> usize {
        let all = products.iter().copied().flatten().flat_map(|it| &it.0);
        all.map(|(_, primitive)| primitive.desc().scratchpad_size()).fold(0, usize::max)
    }

    /// Runs the pieces for a covered number of keys. `operands` gives a, b and c for the piece that starts at a key.
    pub(super) fn run(
        &self,
        covered: usize,
        scratchpad: Row<'_, true, u8>,
        operands: impl Fn(usize) -> [Remainder; 3],
    ) -> Result<()> {
        let (mut start, (scratchpad, scratchpad_size)) = (0, scratchpad.as_sheet().extent());
        for (keys, primitive) in &self.0 {
            while covered - start >= *keys {
                let operands = operands(start);
                assert!(
                    primitive
                        .argument_sizes()
                        .zip(&operands)
                        .all(|(size, operand)| size <= operand.size)
                );
                assert!(primitive.desc().scratchpad_size() <= scratchpad_size);
                // SAFETY: the assertions check the size of each buffer, and all are distinct, writable scratch. No
                // product reads the padding of a panel's columns, and packing zeroes that of its terms.
                unsafe { primitive.execute_unchecked(|index| operands[index].start, scratchpad) }?;
                start += keys;
            }
        }
        Ok(())
    }
}

/// The rest of a sheet, from one of its elements on.
pub(super) struct Remainder {
    start: *mut u8,
    size: usize,
}

impl Remainder {
    pub(super) fn at<T: Number>(sheet: Sheet<'_, true, T>, row: usize, column: usize) -> Self {
        let (start, size) = sheet
            .narrow_rows(row, sheet.rows() - row)
            .narrow_columns(column, sheet.len() - column)
            .extent();
        Self { start, size }
    }
}
