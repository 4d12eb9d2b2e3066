//! Weights of 8 bits with a scale for each output, in oneDNN's layout `BA16a64b4a`.

use std::iter::zip;

use super::bytes::PANEL;
use super::outliers::{Outliers, leave_out};
use super::{low_byte, rounded};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::work::vectorised;
use crate::{DataType, Result, Tensor};

/// The weights of a panel's outputs, for one input.
pub(super) type ByteColumns = [f32; PANEL];

pub(crate) struct ByteWeights {
    /// Of the dims `[panels, terms / 4, PANEL * 4]`.
    panels: Tensor,
    /// The inputs, with their padding.
    pub(super) terms: usize,
    /// These three have an element for each column of each panel. The sums are those of the integers.
    pub(super) scales: Vec<f32>,
    pub(super) sums: Vec<f32>,
    pub(super) zero_points: Option<Vec<f32>>,
    pub(super) outliers: Outliers,
}

impl ByteWeights {
    pub(crate) const PANEL: usize = PANEL;

    /// oneDNN pads the inputs to a multiple of 16 words.
    pub(crate) fn padded(inputs: usize) -> usize {
        inputs.max(1).next_multiple_of(64)
    }

    /// Weights whose panels are yet to be set.
    pub(crate) fn new([outputs, inputs]: [usize; 2]) -> Result<Self> {
        let (panels, terms) = (outputs.div_ceil(PANEL), Self::padded(inputs));
        let table = || Tensor::zeros(&[panels * PANEL], DataType::F32)?.into_vec();
        let panels = Tensor::zeros(&[panels, terms / 4, PANEL * 4], DataType::U8)?;
        Ok(Self {
            panels,
            terms,
            scales: table()?,
            sums: table()?,
            zero_points: None,
            outliers: Outliers::default(),
        })
    }

    /// Rounds the finite weights of a panel, so that each output's largest becomes ±127, outliers aside. The panels come in order.
    pub(crate) fn quantize_panel(
        &mut self,
        panel: usize,
        weights: &mut [ByteColumns],
    ) -> Result<()> {
        let mut scales = [0.0_f32; PANEL];
        vectorised!(V => for columns in &*weights {
            zip(&mut scales, columns).for_each(|(largest, weight)| *largest = largest.max(weight.abs()));
        });
        let outliers = leave_out(weights, &mut scales);
        vectorised!(V => {
            for scale in &mut scales {
                *scale = if *scale == 0.0 { 1.0 } else { (*scale / 127.0).max(f32::MIN_POSITIVE) };
            }
            for columns in &mut *weights {
                zip(columns, &scales).for_each(|(weight, scale)| *weight = rounded(*weight / scale));
            }
        });
        let take = |&[column, input]: &[usize; 2]| std::mem::take(&mut weights[input][column]);
        let steps = Vec::from_iter(outliers.iter().map(take));
        self.set_panel(panel, weights, &scales, &[0.0; PANEL])?;
        for ([column, input], steps) in zip(outliers, steps) {
            self.outliers.push(panel * PANEL + column, input, steps);
            self.sums[panel * PANEL + column] += steps;
        }
        Ok(())
    }

    /// Takes whole numbers from -128 to 127, each of which stands for (number − zero point) · scale.
    pub(crate) fn set_panel(
        &mut self,
        panel: usize,
        integers: &[ByteColumns],
        scales: &ByteColumns,
        zero_points: &ByteColumns,
    ) -> Result<()> {
        let (columns, size) = (panel * PANEL..(panel + 1) * PANEL, self.terms * PANEL);
        let (words, _) =
            self.panels.as_mut_slice::<u8>()?[panel * size..][..size].as_chunks_mut::<4>();
        let mut sums = [0_i64; PANEL];
        vectorised!(V => for (term, integers) in integers.iter().enumerate() {
            for ((word, sum), &integer) in zip(zip(&mut words[term / 4 * PANEL..], &mut sums), integers) {
                let byte = low_byte(integer);
                *word = (u32::from_le_bytes(*word) | u32::from(byte) << (term % 4 * 8)).to_le_bytes();
                *sum = sum.wrapping_add(byte.cast_signed().into());
            }
        });
        self.scales[columns.clone()].copy_from_slice(scales);
        self.sums[columns.clone()].copy_from_slice(&sums.map(|sum| sum as f32));
        if zero_points.iter().any(|&zero_point| zero_point != 0.0) {
            self.zero_points.get_or_insert_with(|| vec![0.0; self.scales.len()])[columns]
                .copy_from_slice(zero_points);
        }
        Ok(())
    }

    pub(super) fn size(&self) -> usize {
        let tables = 2 + usize::from(self.zero_points.is_some());
        self.bytes().len() + tables * size_of_val(&self.scales[..]) + self.outliers.size()
    }

    fn bytes(&self) -> &[u8] {
        self.panels.as_slice().expect("it is plain")
    }

    /// The panels, one below the other. A row has four terms for each column.
    pub(super) fn panels(&self) -> Sheet<'_, false, u8> {
        Row::of(self.bytes()).folded(PANEL * 4)
    }

    pub(super) fn dequantize(&self, output: usize, first: usize, to: &mut [f32]) {
        let column = &self.bytes()[output / PANEL * self.terms * PANEL + output % PANEL * 4..];
        let zero_point = self.zero_points.as_ref().map_or(0.0, |zero_points| zero_points[output]);
        for (term, weight) in zip(first.., &mut *to) {
            let integer = column[term / 4 * PANEL * 4 + term % 4].cast_signed();
            *weight = (f32::from(integer) - zero_point) * self.scales[output];
        }
        for (input, steps) in self.outliers.of_output(output) {
            if let Some(weight) = to.get_mut(input.wrapping_sub(first)) {
                *weight = steps * self.scales[output];
            }
        }
    }
}
