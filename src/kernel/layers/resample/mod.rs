//! Applies a sparse map along each axis of an image. Resizing, padding, adaptive averages and their gradients are such maps.
//!
//! Each line of the output is written once: the lines of the input that it draws on are mixed, and the mix is mapped along its length.
#![allow(unsafe_code)]

mod gathers;
mod map;

use std::ops::Range;

pub(crate) use map::AxisMap;

use self::gathers::Gathers;
use self::map::Tap;
use super::folds::fold_terms;
use super::number::{Float, with_float};
use super::piece::{Piece, runs};
use super::row::{Row, Sheet};
use super::slab::Slab;
use super::team::{Room, share_out};
use super::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::{Addition, Vector, WideVector, four, with_vector};
use crate::{DataType, Result};

/// How a line of the output comes from the mix.
enum AlongLines {
    Unchanged,
    /// A vector holds neighbouring elements of one pixel, which has `inner`.
    Pixels {
        map: AxisMap,
        inner: usize,
    },
    Gathered(Gathers),
}

/// What a [`Resampling`] must know of its tensors.
#[derive(Clone, Copy)]
pub(crate) struct ResampledTypes {
    pub(crate) input: DataType,
    pub(crate) output: DataType,
    pub(crate) accumulates: bool,
}

/// Outputs: y, and scratch for each thread. Input: x. Both tensors are bytes, of the dims `[a, b, lines, line]`.
pub(crate) struct Resampling {
    across_lines: AxisMap,
    along_lines: AlongLines,
    types: ResampledTypes,
    /// The value of an output that has no taps.
    fill: f32,
    /// The elements in a line of x, and in one of y.
    lens: [usize; 2],
}

impl Resampling {
    /// A line is pixels of `inner` elements, and without a map along the lines it is one pixel.
    pub(crate) fn new(
        across_lines: AxisMap,
        along_lines: Option<AxisMap>,
        inner: usize,
        types: ResampledTypes,
        fill: f32,
    ) -> Self {
        let pixels = along_lines.as_ref().map_or([1, 1], |map| [map.inputs, map.outputs()]);
        let along_lines = along_lines.map_or(AlongLines::Unchanged, |map| {
            match Gathers::new(&map, inner, with_vector!(V => V::WIDTH), fill) {
                Some(gathers) => AlongLines::Gathered(gathers),
                None => AlongLines::Pixels { map, inner },
            }
        });
        Self { across_lines, along_lines, types, fill, lens: pixels.map(|count| count * inner) }
    }

    pub(crate) fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    /// The elements that one plane's lines read and write.
    pub(crate) fn work(&self) -> usize {
        self.across_lines.tap_count() * self.lens[0] + self.across_lines.outputs() * self.lens[1]
    }

    fn writes_in_place(&self) -> bool {
        self.types.output == DataType::F32 && !self.types.accumulates
    }

    /// Takes a line for the mix, and one for a result that has yet to be rounded or added.
    fn furnish<'a>(&self, room: &mut Room<'a>) -> [Row<'a, true>; 2] {
        [room.row(self.lens[0]), room.row(if self.writes_in_place() { 0 } else { self.lens[1] })]
    }

    #[inline(always)]
    fn lines<V: WideVector>(
        &self,
        y: Slab<'_, true>,
        x: Slab<'_>,
        room: &mut Room<'_>,
        items: Range<usize>,
    ) {
        let ([mix, staged], [_, planes, lines, _]) = (self.furnish(room), y.dims());
        let (ResampledTypes { input, output, accumulates }, fill) = (self.types, self.fill);
        for (plane, lines) in runs(items, lines) {
            let at = [plane / planes, plane % planes];
            let (x, y) = (x.sheet_of::<u8>(at), y.sheet_of::<u8>(at));
            for line in lines {
                let to = if self.writes_in_place() { y.cast::<f32>().row(line) } else { staged };
                let taps = self.across_lines.taps(line);
                let is_mapped =
                    !taps.is_empty() && !matches!(self.along_lines, AlongLines::Unchanged);
                let from = match *taps {
                    [Tap { source, weight: 1.0 }] if is_mapped && input == DataType::F32 => {
                        x.cast::<f32>().row(source as usize)
                    }
                    _ => {
                        let target = if is_mapped { mix } else { to };
                        with_float!(input, T => weigh::<V, T>(target, x.cast(), taps, fill));
                        mix.read_only()
                    }
                };
                match &self.along_lines {
                    AlongLines::Gathered(gathers) if is_mapped => gathers.apply::<V>(to, from),
                    AlongLines::Pixels { map, inner } if is_mapped => {
                        let (to, from) = (to.folded(*inner), from.folded(*inner));
                        for pixel in 0..to.rows() {
                            weigh::<V, f32>(to.row(pixel), from, map.taps(pixel), fill);
                        }
                    }
                    _ => {}
                }
                if !self.writes_in_place() {
                    with_float!(output, T => finish::<V, T>(y.cast().row(line), to.read_only(), accumulates));
                }
            }
        }
    }
}

/// Writes the weighted sum of some rows, or `fill` if there are none.
#[inline(always)]
fn weigh<V: WideVector, T: Float>(
    to: Row<'_, true>,
    rows: Sheet<'_, false, T>,
    taps: &[Tap],
    fill: f32,
) {
    macro_rules! write_each {
        (|$piece:ident| $value:expr) => {
            Piece::for_each::<V>(
                to.len(),
                #[inline(always)]
                |$piece| {
                    to.prefetch($piece);
                    to.store($piece, $value);
                },
            )
        };
    }
    let row = |tap: Tap| rows.row(tap.source as usize).narrow(0, to.len());
    match *taps {
        [] => write_each!(|piece| V::from(fill)),
        [only] => {
            let row = row(only);
            write_each!(|piece| row.fetch::<V>(piece) * only.weight);
        }
        [first, second] => {
            let [a, b] = [row(first), row(second)];
            write_each!(|piece| a
                .fetch::<V>(piece)
                .mul_add(first.weight, b.fetch::<V>(piece) * second.weight));
        }
        _ => {
            let quads = to.len() / (4 * V::WIDTH) * (4 * V::WIDTH);
            for start in (0..quads).step_by(4 * V::WIDTH) {
                let sums = fold_terms::<V, Addition, 4>(
                    taps.len(),
                    #[inline(always)]
                    |index| {
                        let quad = row(taps[index]).narrow(start, 4 * V::WIDTH);
                        four!(|i| quad.fetch::<V>(Piece::whole::<V>(i * V::WIDTH))
                            * taps[index].weight)
                    },
                );
                four!(|i| to.store(Piece::whole::<V>(start + i * V::WIDTH), sums[i]));
            }
            for start in (quads..to.len()).step_by(V::WIDTH) {
                let piece = Piece::within::<V>(start, to.len());
                let [sum] = fold_terms::<V, Addition, 1>(
                    taps.len(),
                    #[inline(always)]
                    |index| [row(taps[index]).fetch::<V>(piece) * taps[index].weight],
                );
                to.store(piece, sum);
            }
        }
    }
}

#[inline(always)]
fn finish<V: WideVector, T: Float>(to: Row<'_, true, T>, from: Row<'_>, accumulates: bool) {
    Piece::for_each::<V>(
        to.len(),
        #[inline(always)]
        |piece| {
            let value = from.load::<V>(piece);
            to.store(piece, if accumulates { to.load::<V>(piece) + value } else { value });
        },
    );
}

impl TileKernel for Resampling {
    const NAME: &'static str = "native:resampling";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[y, scratch, ..]: &Targets<'_>,
        &[x, ..]: &Sources<'_>,
    ) -> Result<()> {
        let task = |room: &mut Room<'_>, items| {
            V::enter(
                #[inline(always)]
                || self.lines::<V>(y, x, room, items),
            )
        };
        // SAFETY: each item is one line of y, and x is only read.
        unsafe { share_out(scratch, y.dims()[..3].iter().product(), &task) };
        Ok(())
    }

    fn footprint(&self) -> usize {
        self.across_lines.footprint()
            + match &self.along_lines {
                AlongLines::Unchanged => 0,
                AlongLines::Pixels { map, .. } => map.footprint(),
                AlongLines::Gathered(gathers) => gathers.footprint(),
            }
    }
}
