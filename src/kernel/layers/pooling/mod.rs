//! A pooling along one axis. A pooling along several axes takes them in turn. An average's gradient is such a
//! pooling too, in which each input gathers from the windows that hold it.

mod bundle;
mod indices;
mod planes;
mod values;

pub(crate) use indices::Narrowing;
pub(crate) use planes::{AxisWindows, SearchingPlanes};

use self::bundle::{Bundle, bundles};
use super::folds::Greatest;
use super::piece::Piece;
use super::row::Row;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{Addition, MAX_WIDTH, Vector, WideVector, with_vector};

/// The taps of one window: the positions that its result is made of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Taps {
    pub(crate) first: u32,
    pub(crate) count: u32,
    /// The number of the first tap, among all taps of the window, including those in the padding.
    pub(crate) number: u32,
    pub(crate) divisor: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct SlideSettings {
    pub(crate) is_max: bool,
    /// The positions from one tap to the next.
    pub(crate) step: usize,
    /// The difference between the numbers of neighbouring taps.
    pub(crate) number_step: u32,
}

/// What the elements of a vector are.
enum Across {
    /// Neighbours along the inner axis.
    Inner,
    /// Neighbouring results, where the inner axis is too short.
    Results(Vec<Bundle>),
    /// The taps of one long window.
    Taps,
}

/// Outputs: y, and the number of each maximum's tap if it is wanted. Inputs: x, and the numbers that
/// the axes before have given it. They have the dims `[a, b, positions, inner]`.
///
/// As in PyTorch, the first of equal maxima counts, and the last NaN.
pub(crate) struct Sliding {
    settings: SlideSettings,
    windows: Vec<Taps>,
    across: Across,
    divides: bool,
}

impl Sliding {
    pub(crate) fn new(
        AxisWindows { settings, windows }: AxisWindows,
        inner: usize,
        is_flat: bool,
    ) -> Self {
        /// Bundles take 13 bytes for each result, so a longer axis does without them.
        const MAX_BUNDLED: usize = 1 << 16;
        /// Finding the result among a vector's elements costs about as much as this many taps.
        const TAPS_PER_FOLD: usize = 3;
        let width = with_vector!(V => V::WIDTH);
        let mut across = Across::Inner;
        let mut steps = windows.iter().map(|taps| taps.count as usize).sum::<usize>();
        let along_taps = steps / width + TAPS_PER_FOLD * windows.len();
        // A bundle keeps its counts in f32, which must hold them exactly.
        let is_modest = windows.len() <= MAX_BUNDLED && steps < 1 << 24;
        if is_flat && 2 * inner <= width && is_modest {
            let bundles = bundles(&windows, inner, width);
            let bundled = bundles.iter().map(|bundle| bundle.most_taps).sum::<usize>();
            if 2 * bundles.len() <= windows.len() + 1 {
                (across, steps) = (Across::Results(bundles), bundled);
            }
        }
        if is_flat && inner == 1 && settings.step == 1 && along_taps < steps {
            across = Across::Taps;
        }
        Self { settings, divides: windows.iter().any(|taps| taps.divisor != 1.0), windows, across }
    }
}

impl Taps {
    #[inline(always)]
    fn of<'a>(&self, row: Row<'a>) -> Row<'a> {
        row.narrow(self.first as usize, self.count as usize)
    }
}

#[inline(always)]
fn vector<V: Vector>(elements: &[f32; MAX_WIDTH]) -> V {
    Row::of(elements).load(Piece::whole::<V>(0))
}

impl TileKernel for Sliding {
    const NAME: &'static str = "native:pooling";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([y, found, ..], [x, earlier, ..]) = (*outputs, *inputs);
        for outer in 0..y.dims()[0] {
            match (self.settings.is_max, found.present()) {
                (false, _) => V::enter(
                    #[inline(always)]
                    || self.fold::<V, Addition>(y, x, outer),
                ),
                (_, None) => V::enter(
                    #[inline(always)]
                    || self.fold::<V, Greatest>(y, x, outer),
                ),
                (_, Some(found)) => {
                    for at in (0..y.dims()[1]).map(|sheet| [outer, sheet]) {
                        let earlier = earlier.present().map(
                            #[inline(always)]
                            |earlier| earlier.sheet_of(at),
                        );
                        self.search::<V>(
                            [y.sheet_of(at), found.sheet_of(at)],
                            x.sheet_of(at),
                            earlier,
                        );
                    }
                }
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        let bundles = if let Across::Results(bundles) = &self.across { &bundles[..] } else { &[] };
        size_of_val(&self.windows[..]) + size_of_val(bundles)
    }
}
