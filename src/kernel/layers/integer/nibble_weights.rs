//! Weights of 4 bits with a scale for each group of inputs, in a layout that a product reads in one stream.
//!
//! A panel has a block for each group. A block has four rows of a word for each column, then each column's scale, and
//! then any zero points. Byte b of word j holds the terms 8j + b and 8j + 4 + b, the first in its low half.

use std::iter::zip;

use half::{bf16, f16};

use super::{low_byte, rounded};
use crate::kernel::layers::number::{Float, with_float};
use crate::kernel::layers::piece::runs;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::work::vectorised;
use crate::{DataType, Result, Tensor};

/// The inputs that share a scale.
pub(crate) const GROUP: usize = 32;
pub(super) const PANEL: usize = 32;

/// The bytes of a block's nibbles.
pub(super) const NIBBLES_SIZE: usize = GROUP * PANEL / 2;

/// A nibble holds an integer plus this.
pub(super) const OFFSET: f32 = 8.0;

/// The weights of a panel's outputs, for one input.
type NibbleColumns = [f32; PANEL];

pub(crate) struct NibbleWeights {
    /// Of the dims `[panels, groups, bytes of a block]`.
    blocks: Tensor,
    pub(super) groups: usize,
    pub(super) scale_type: DataType,
    /// Each is a bf16, and holds the zero point over `OFFSET`.
    pub(super) has_zero_points: bool,
}

impl NibbleWeights {
    pub(crate) const PANEL: usize = PANEL;

    /// Weights whose blocks are yet to be set. The type of the scales is f32, bf16 or f16.
    pub(crate) fn new(
        [outputs, inputs]: [usize; 2],
        scale_type: DataType,
        has_zero_points: bool,
    ) -> Result<Self> {
        let size = NIBBLES_SIZE
            + PANEL * (scale_type.size() + usize::from(has_zero_points) * size_of::<bf16>());
        let groups = inputs.div_ceil(GROUP);
        Ok(Self {
            blocks: Tensor::zeros(&[outputs.div_ceil(PANEL), groups, size], DataType::U8)?,
            groups,
            scale_type,
            has_zero_points,
        })
    }

    /// Rounds the finite weights of a panel. The scales must be bf16.
    pub(crate) fn quantize_panel(
        &mut self,
        panel: usize,
        weights: &mut [NibbleColumns],
    ) -> Result<()> {
        for (group, weights) in weights.chunks_mut(GROUP).enumerate() {
            let scales = vectorised!(V => {
                let scales = best_scales(weights);
                for columns in &mut *weights {
                    zip(columns, &scales).for_each(|(weight, &scale)| *weight = if scale == 0.0 { 0.0 } else { nearest(*weight / scale) });
                }
                scales
            });
            self.set_block([panel, group], weights, &scales, &[0.0; PANEL])?;
        }
        Ok(())
    }

    /// Takes whole numbers from -8 to 7, each of which stands for (number − zero point) · scale.
    pub(crate) fn set_block(
        &mut self,
        [panel, group]: [usize; 2],
        integers: &[NibbleColumns],
        scales: &NibbleColumns,
        zero_points: &NibbleColumns,
    ) -> Result<()> {
        let size = self.blocks.dims()[2];
        let block =
            &mut self.blocks.as_mut_slice::<u8>()?[(panel * self.groups + group) * size..][..size];
        let (nibbles, rest) = block.split_at_mut(NIBBLES_SIZE);
        let (words, _) = nibbles.as_chunks_mut::<4>();
        vectorised!(V => for (term, integers) in integers.iter().enumerate() {
            for (word, integer) in zip(&mut words[term / 8 * PANEL..], integers) {
                let nibble = u32::from(low_byte(integer + OFFSET)) << (term % 4 * 8 + term / 4 % 2 * 4);
                *word = (u32::from_le_bytes(*word) | nibble).to_le_bytes();
            }
        });
        let (scale_bytes, zero_bytes) = rest.split_at_mut(PANEL * self.scale_type.size());
        for (bytes, &scale) in zip(scale_bytes.chunks_mut(self.scale_type.size()), scales) {
            match self.scale_type {
                DataType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(scale).to_le_bytes()),
                DataType::F16 => bytes.copy_from_slice(&f16::from_f32(scale).to_le_bytes()),
                _ => bytes.copy_from_slice(&scale.to_le_bytes()),
            }
        }
        for (bytes, zero_point) in zip(zero_bytes.as_chunks_mut().0, zero_points) {
            *bytes = bf16::from_f32(zero_point / OFFSET).to_le_bytes();
        }
        Ok(())
    }

    pub(super) fn size(&self) -> usize {
        self.blocks.layout().len()
    }

    /// The blocks of all panels, one in each row.
    pub(super) fn blocks(&self) -> Sheet<'_, false, u8> {
        Row::of(self.blocks.as_slice().expect("it is plain")).folded(self.blocks.dims()[2])
    }

    pub(super) fn dequantize(&self, output: usize, first: usize, to: &mut [f32]) {
        let (blocks, column) =
            (self.blocks().narrow_rows(output / PANEL * self.groups, self.groups), output % PANEL);
        let scales = blocks.narrow_columns(NIBBLES_SIZE, PANEL * self.scale_type.size());
        let zero_points = self.has_zero_points.then(|| self.zero_points(blocks));
        for (group, terms) in runs(first..first + to.len(), GROUP) {
            let scale = with_float!(self.scale_type, T => scales.cast::<T>().row(group).get(column).to_single());
            let zero_point =
                OFFSET + zero_points.map_or(0.0, |it| it.row(group).get(column).to_f32() * OFFSET);
            for term in terms {
                let byte = blocks.row(group).get((term / 8 * PANEL + column) * 4 + term % 4);
                to[group * GROUP + term - first] =
                    (f32::from(byte >> (term / 4 % 2 * 4) & 0xf) - zero_point) * scale;
            }
        }
    }

    /// The zero points of some blocks, if the weights have any.
    #[inline(always)]
    pub(super) fn zero_points<'b>(&self, blocks: Sheet<'b, false, u8>) -> Sheet<'b, false, bf16> {
        blocks
            .narrow_columns(blocks.len() - PANEL * size_of::<bf16>(), PANEL * size_of::<bf16>())
            .cast()
    }
}

#[inline(always)]
fn nearest(steps: f32) -> f32 {
    rounded(steps.clamp(-OFFSET, OFFSET - 1.0))
}

/// For each column of a group, the bf16 scale that loses the least.
///
/// It tries a few numbers of steps for the weight farthest from 0, and fits a scale to each rounding by least squares.
#[inline(always)]
fn best_scales(weights: &[NibbleColumns]) -> NibbleColumns {
    const TRIED: [f32; 8] = [-8.0, 7.0, -7.1, -7.4, -7.7, -8.3, -8.6, -8.9];
    let (mut farthest, mut relative) = ([0.0_f32; PANEL], [[0.0; PANEL]; GROUP]);
    for columns in weights {
        zip(&mut farthest, columns)
            .for_each(|(far, &weight)| *far = if weight.abs() > far.abs() { weight } else { *far });
    }
    for (relative, columns) in zip(&mut relative, weights) {
        for column in 0..PANEL {
            relative[column] =
                if farthest[column] == 0.0 { 0.0 } else { columns[column] / farthest[column] };
        }
    }
    let (mut scales, mut best) = ([0.0; PANEL], [0.0; PANEL]);
    for steps in TRIED {
        let (mut products, mut squares) = ([0.0_f32; PANEL], [0.0_f32; PANEL]);
        for relative in &relative {
            for column in 0..PANEL {
                let (weight, integer) = (relative[column], nearest(relative[column] * steps));
                // An error in a large weight harms a model more.
                let importance = weight * weight + 0.1;
                products[column] += importance * integer * weight;
                squares[column] += importance * integer * integer;
            }
        }
        for column in 0..PANEL {
            let scale = products[column] / squares[column].max(f32::MIN_POSITIVE);
            let is_better = scale * products[column] > best[column];
            (scales[column], best[column]) = if is_better {
                (scale, scale * products[column])
            } else {
                (scales[column], best[column])
            };
        }
    }
    zip(&mut scales, farthest)
        .for_each(|(scale, far)| *scale = bf16::from_f32(*scale * far).to_f32());
    scales
}
