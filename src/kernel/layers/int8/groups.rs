//! Depthwise convolutions, and others whose groups are too narrow for a product of matrices.
//!
//! The zero points are subtracted as the factors become i16s, so the sums need no correction, and the padding is 0.
#![allow(unsafe_code)]

use std::ops::Range;

use super::finish::{Finish, Finisher, Patch, TileSums};
use super::group_layout::{Cuts, GroupLayout, GroupWorkspace, LaneVector};
use super::pairs::{Centring, Picker, REACH, bytes_from};
use super::tables::{ChannelTable, Constant};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::share_out;
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::isa::bytes::{ByteMultiplier, with_byte_multiplier};
use crate::kernel::vector::{Vector, WideVector};
use crate::{DataType, Result};

/// The outputs are y and scratch. After those of the finish, the inputs are x and the weights, each as one row. The weights
/// lie as `[taps, channels, outputs]`.
pub(crate) struct NarrowGroups {
    pub(crate) layout: GroupLayout,
    pub(crate) x_type: DataType,
    pub(crate) weights_type: DataType,
    pub(crate) finish: Finish,
}

/// What a thread works on: a chunk of the vectors, along a strip of the lines.
struct GroupItem<'a> {
    kernel: &'a NarrowGroups,
    workspace: &'a GroupWorkspace<'a>,
    finisher: &'a Finisher<'a>,
    vectors: &'a [LaneVector],
    strip: Range<usize>,
}

impl TileKernel for NarrowGroups {
    const NAME: &'static str = "native:int8_groups";

    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        self.run(outputs, inputs);
        Ok(())
    }

    fn footprint(&self) -> usize {
        let GroupLayout { vectors, planes, words, .. } = &self.layout;
        size_of_val(&vectors[..]) + size_of_val(&planes[..]) + size_of_val(&words[..])
    }
}

impl NarrowGroups {
    #[inline(never)]
    fn run(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) {
        let (finisher, factors) = &Finisher::new(self.finish, outputs, inputs);
        let [x, weights] = factors.map(|factor| factor.sheet_of::<u8>([0, 0]).row(0));
        let GroupLayout { vectors, width, line_count, cuts, .. } = &self.layout;
        let (Cuts { bands, chunk, strip, .. }, len) = (*cuts, width.output());
        let (chunks, strips) = (vectors.len().div_ceil(chunk), len.div_ceil(strip));
        let part =
            |index: usize, size: usize, len: usize| index * size..len.min((index + 1) * size);
        // SAFETY: each item writes its own patches of y.
        unsafe {
            share_out(outputs[1], bands * chunks * strips, &|room, items| {
                let workspace = &self.layout.workspace(room);
                for index in items.clone() {
                    let vectors = &vectors[part(index / strips % chunks, chunk, vectors.len())];
                    let (band, strip) = (index / strips / chunks, part(index % strips, strip, len));
                    let has_new_weights = strip.start == 0 || index == items.start;
                    let item = GroupItem { kernel: self, workspace, finisher, vectors, strip };
                    let lines = line_count * band / bands..line_count * (band + 1) / bands;
                    with_byte_multiplier!(M => item.run::<M>(x, has_new_weights.then_some(weights), lines));
                }
            })
        }
    }
}

impl GroupItem<'_> {
    fn outputs(&self) -> Range<usize> {
        self.vectors[0].outputs.start..self.vectors[self.vectors.len() - 1].outputs.end
    }

    /// Computes some lines of y. Without `weights`, it takes those of the item before.
    fn run<M: ByteMultiplier>(
        &self,
        x: Row<'_, false, u8>,
        weights: Option<Row<'_, false, u8>>,
        lines: Range<usize>,
    ) {
        let (layout, &GroupWorkspace { held, met, sums, .. }) =
            (&self.kernel.layout, self.workspace);
        if let Some(weights) = weights {
            M::Vector::enter(
                #[inline(always)]
                || self.stage_weights::<M::Vector>(weights),
            );
        }
        (0..held.len()).for_each(|slot| held.set(slot, u64::MAX));
        let slot_len = layout.planes.len() * layout.plane_len();
        let (line_size, len) = (layout.width.input * layout.inputs, layout.width.output());
        layout.lines.for_each(lines.clone(), |index, window| {
            let mut count = 0;
            layout.lines.for_each_tap(window, |tap, line| {
                let slot = layout.slot(tap, line);
                if held.get(slot) != line as u64 {
                    held.set(slot, line as u64);
                    let x = x.narrow(line * line_size, x.len() - line * line_size);
                    let to = self.workspace.staged.narrow_columns(slot * slot_len, slot_len);
                    match layout.channels {
                        1 => M::Vector::enter(
                            #[inline(always)]
                            move || self.stage_line::<M::Vector, true>(x, to),
                        ),
                        _ => M::Vector::enter(
                            #[inline(always)]
                            move || self.stage_line::<M::Vector, false>(x, to),
                        ),
                    }
                }
                met.row(count).set(0, (slot * slot_len) as u32);
                met.row(count).set(1, (tap * layout.words.len() * M::Vector::WIDTH) as u32);
                count += 1;
            });
            match layout.cuts.block {
                7 => self.multiply::<M, 7>(met.narrow_rows(0, count).read_only()),
                _ => self.multiply::<M, 8>(met.narrow_rows(0, count).read_only()),
            }
            let first = (lines.start + index) * len;
            let rows = first + self.strip.start..first + self.strip.end;
            let sums = TileSums::Integers { sums: sums.read_only(), corrections: None };
            self.finisher.write(&Patch { batch: 0, rows, columns: self.outputs() }, sums);
        });
    }

    #[inline(always)]
    fn stage_weights<V: Vector>(&self, weights: Row<'_, false, u8>) {
        let layout = &self.kernel.layout;
        let (outputs, line_terms) = (layout.outputs(), layout.width.kernel * layout.channels);
        for (index, vector) in self.vectors.iter().enumerate() {
            let patch = Patch { batch: 0, rows: 0..0, columns: vector.outputs.clone() };
            let zero_points = self.finisher.table(ChannelTable::WeightsZeroPoint, &patch);
            let zero_points = zero_points.load::<V>(Piece::within::<V>(0, zero_points.len()));
            let centring = Centring::new(self.kernel.weights_type, zero_points);
            let (to, picker) =
                (self.workspace.weights.row(index).folded(V::WIDTH), Picker::<V>::in_order());
            for line in 0..layout.lines.taps() {
                for (number, word) in layout.words.iter().enumerate() {
                    let start =
                        (line * line_terms + word.terms.start) * outputs + vector.outputs.start;
                    let high = match word.terms.len() {
                        1 => centring.zeros().shift_left(16),
                        _ => picker.high(bytes_from(weights, start + outputs)),
                    };
                    let pairs = picker.low(bytes_from(weights, start)).add_bits(high);
                    to.row(line * layout.words.len() + number)
                        .store(Piece::whole::<V>(0), centring.centred(pairs));
                }
            }
        }
    }

    /// `x` runs from the start of the line to the end of the tensor. With `TAPS`, a word holds two taps.
    #[inline(always)]
    fn stage_line<V: Vector, const TAPS: bool>(&self, x: Row<'_, false, u8>, to: Sheet<'_, true>) {
        let layout @ &GroupLayout { width, inputs, .. } = &self.kernel.layout;
        let zero_point = V::from(self.finisher.constant(Constant::XZeroPoint));
        let centring = Centring::new(self.kernel.x_type, zero_point);
        let (positions, plane_len) = (self.strip.len() + layout.halo(), layout.plane_len());
        let (second, step) =
            (if TAPS { width.dilation } else { 0 }, width.stride.wrapping_mul(inputs));
        // A load may run past its pixel, so it is checked for the last pixels of the tensor.
        let unchecked = match x.len() >= width.input * inputs + REACH {
            true => width.input,
            false => x.len().saturating_sub(REACH) / inputs,
        };
        let first_window = self.strip.start * width.stride;
        let all = Piece::whole::<V>(0);
        for (number, plane) in layout.planes.iter().enumerate() {
            let positions_before = |pixel: usize| {
                let distance = (width.before + pixel).saturating_sub(first_window + plane.phase);
                positions.min(if width.stride == 1 {
                    distance
                } else {
                    distance.div_ceil(width.stride)
                })
            };
            let (begin, end) =
                (positions_before(0), positions_before(unchecked.saturating_sub(second)));
            let pixel_at = |position: usize| {
                (first_window + plane.phase + position * width.stride).wrapping_sub(width.before)
            };
            let to = to.narrow_columns(number * plane_len, positions * V::WIDTH);
            for (index, vector) in self.vectors.iter().enumerate() {
                let (to, picker) =
                    (to.row(index).folded(V::WIDTH), Picker::<V>::new(&vector.picks));
                let channel = vector.first_input + plane.channel;
                macro_rules! at_an_edge {
                    ($positions:expr) => {
                        for position in $positions {
                            let (low, high) =
                                (pixel_at(position), pixel_at(position).wrapping_add(second));
                            let mut pairs = match low < width.input {
                                true => picker.low(bytes_from(x, low * inputs + channel)),
                                false if TAPS => centring.zeros(),
                                false => centring.zeros().add_bits(centring.zeros().shift_left(16)),
                            };
                            if TAPS {
                                pairs = pairs.add_bits(match high < width.input {
                                    true => picker.high(bytes_from(x, high * inputs + channel)),
                                    false => centring.zeros().shift_left(16),
                                });
                            }
                            to.row(position).store(all, centring.centred(pairs));
                        }
                    };
                }
                at_an_edge!(0..begin);
                if begin < end {
                    let (count, len) = (end - begin, second * inputs + REACH);
                    let pixels =
                        x.rows_from(pixel_at(begin) * inputs + channel, [count, len], step);
                    let to = to.narrow_rows(begin, count);
                    for position in 0..count {
                        let mut pairs =
                            picker.low(bytes_from(pixels.row(position).narrow(0, REACH), 0));
                        if TAPS {
                            pairs = pairs.add_bits(picker.high(bytes_from(
                                pixels.row(position).narrow(len - REACH, REACH),
                                0,
                            )));
                        }
                        to.row(position).store(all, centring.centred(pairs));
                    }
                }
                at_an_edge!(end..positions);
            }
        }
    }

    /// Finds the sums of one line of y. The lanes past a vector's own are overwritten by the next vector.
    fn multiply<M: ByteMultiplier, const BLOCK: usize>(&self, met: Sheet<'_, false, u32>) {
        let &GroupWorkspace { staged, weights, sums, starts, .. } = self.workspace;
        let (lanes, first_output) = (M::Vector::WIDTH, self.outputs().start);
        let (vectors, blocks) = (self.vectors, self.strip.len().div_ceil(BLOCK));
        let lines = || (0..met.rows()).map(|line| [0, 1].map(|at| met.row(line).get(at) as usize));
        let reach = (0..starts.len()).map(|word| starts.get(word)).fold(0, u32::max) as usize
            + blocks * BLOCK * lanes;
        assert!(lines().all(|[slot, tap]| slot + reach <= staged.len()
            && tap + starts.len() * lanes <= weights.len()));
        M::enter(
            #[inline(always)]
            move || {
                let met = met.narrow_columns(0, 2);
                let piece = |index: usize| Piece::whole::<M::Vector>(index * M::Vector::WIDTH);
                let start_of = |row: Row<'_, true>| row.as_sheet().extent().0.cast::<f32>();
                for (index, vector) in vectors.iter().enumerate() {
                    let (staged, weights) =
                        (start_of(staged.row(index)), start_of(weights.row(index)));
                    let sums = sums.narrow_columns(vector.outputs.start - first_output, lanes);
                    for first in (0..blocks).map(|block| block * BLOCK) {
                        let mut totals = [M::Vector::from(0.0); BLOCK];
                        for line in 0..met.rows() {
                            // SAFETY: the assertion keeps each word of each line inside the vector's rows.
                            unsafe {
                                let slot = staged
                                    .add(met.row(line).get(0) as usize + first * M::Vector::WIDTH);
                                let weights =
                                    weights.add(met.row(line).get(1) as usize).cast::<M::Vector>();
                                for word in 0..starts.len() {
                                    let x = slot.add(starts.get(word) as usize).cast::<M::Vector>();
                                    let weight = weights.add(word).read_unaligned();
                                    for (window, total) in totals.iter_mut().enumerate() {
                                        *total = M::mul_add_pairs(
                                            x.add(window).read_unaligned(),
                                            weight,
                                            *total,
                                        );
                                    }
                                }
                            }
                        }
                        let sums = sums.narrow_rows(first, BLOCK);
                        for (window, &total) in totals.iter().enumerate() {
                            sums.row(window).store(piece(0), total);
                        }
                    }
                }
            },
        );
    }
}
