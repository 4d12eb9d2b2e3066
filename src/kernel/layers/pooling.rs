//! A pooling along one axis. Those along several take them in turn, and an average's gradient is
//! such a pooling too, whose windows are the other way round.

use std::iter::repeat;

use super::folds::{Greatest, Reducer, fold_along, fold_down, fold_each, fold_terms};
use super::slab::{Piece, Row, Sheet, Slab};
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{
    Addition, Fold, Indices, MAX_WIDTH, Vector, WideVector, four, with_vector,
};

/// The positions that one result is made of.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    pub(crate) first: u32,
    pub(crate) count: u32,
    /// The number of the first, among all taps of its window.
    pub(crate) number: u32,
    pub(crate) divisor: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct SlideSettings {
    pub(crate) is_max: bool,
    /// The positions from one tap to the next.
    pub(crate) step: usize,
    /// By how much their numbers differ.
    pub(crate) number_step: u32,
}

/// Neighbouring results that share a vector, since two vectors hold a tap of each.
struct Bundle {
    written: Piece,
    /// Where those two start, for the first tap.
    start: usize,
    most_taps: usize,
    sources: Indices,
    counts: [f32; MAX_WIDTH],
    /// The bits of the numbers.
    numbers: [f32; MAX_WIDTH],
    divisors: [f32; MAX_WIDTH],
}

/// What the elements of a vector are.
enum Across {
    /// Those of the inner axis.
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
        settings: SlideSettings,
        windows: Vec<Taps>,
        inner: usize,
        is_flat: bool,
    ) -> Self {
        /// A bundle takes 13 bytes for each result.
        const MAX_BUNDLED: usize = 1 << 16;
        /// Finding the result among a vector's elements costs about as much as this many taps.
        const TAPS_PER_FOLD: usize = 3;
        let width = with_vector!(V => V::WIDTH);
        let mut across = Across::Inner;
        let mut steps = windows.iter().map(|taps| taps.count as usize).sum::<usize>();
        let along_taps = steps / width + TAPS_PER_FOLD * windows.len();
        // A count must be exact in f32.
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

    #[inline(always)]
    fn divided<V: Vector>(&self, sum: V, divisor: V) -> V {
        if self.divides { sum / divisor } else { sum }
    }

    /// Folds all the sheets of one outer position.
    #[inline(always)]
    fn fold<V: WideVector, R: Reducer>(&self, y: Slab<'_, true>, x: Slab<'_>, outer: usize) {
        let (step, [_, sheets, _, inner]) = (self.settings.step, x.dims());
        // Where there is little work in each, four share its overhead. The last is repeated if need be.
        let fours = (0..sheets).step_by(4).map(
            #[inline(always)]
            |first| four!(|i| (first + i).min(sheets - 1)),
        );
        match &self.across {
            Across::Inner if inner < 4 * V::WIDTH && sheets > 2 => {
                for four in fours {
                    let x = four!(|i| x.sheet_of::<f32>([outer, four[i]]));
                    let y = four!(|i| y.sheet_of::<f32>([outer, four[i]]));
                    for (position, taps) in self.windows.iter().enumerate() {
                        for start in (0..inner).step_by(V::WIDTH) {
                            let piece = Piece::within::<V>(start, inner);
                            let folded = fold_terms::<V, R, 4>(
                                taps.count as usize,
                                #[inline(always)]
                                |tap| {
                                    four!(|i| x[i]
                                        .row(taps.first as usize + tap * step)
                                        .fetch(piece))
                                },
                            );
                            four!(|i| y[i]
                                .row(position)
                                .store(piece, self.divided(folded[i], taps.divisor.into())));
                        }
                    }
                }
            }
            Across::Inner => {
                for sheet in 0..sheets {
                    let (y, x) = (y.sheet_of([outer, sheet]), x.sheet_of([outer, sheet]));
                    for (position, taps) in self.windows.iter().enumerate() {
                        let y = y.row(position);
                        fold_down::<V, R>(
                            x.every(taps.first as usize, taps.count as usize, step),
                            #[inline(always)]
                            |x, _| x,
                            #[inline(always)]
                            |folded, piece| {
                                y.store(piece, self.divided(folded, taps.divisor.into()))
                            },
                        );
                    }
                }
            }
            Across::Results(bundles) => {
                let (x, y) = (x.flat_sheets(outer), y.flat_sheets(outer));
                for four in fours {
                    let (x, y) = (four!(|i| x.row(four[i])), four!(|i| y.row(four[i])));
                    for bundle in bundles {
                        let folded = fold_terms::<V, R, 4>(
                            bundle.most_taps,
                            #[inline(always)]
                            |tap| bundle.tap(x, tap, step * inner, R::IDLE),
                        );
                        four!(|i| y[i].store(
                            bundle.written,
                            self.divided(folded[i], vector(&bundle.divisors))
                        ));
                    }
                }
            }
            Across::Taps => {
                let chunks = self.windows.chunks(V::WIDTH).enumerate();
                for (sheet, (index, windows)) in
                    (0..sheets).flat_map(|sheet| repeat(sheet).zip(chunks.clone()))
                {
                    let (x, y) = (x.flat_sheets(outer).row(sheet), y.flat_sheets(outer).row(sheet));
                    let folded = fold_each::<V, R>(
                        windows.len(),
                        #[inline(always)]
                        |index| {
                            fold_along::<V, R>(
                                windows[index].of(x),
                                #[inline(always)]
                                |x| x,
                            )
                        },
                    );
                    let divisors = std::array::from_fn(|index| {
                        windows.get(index).map_or(1.0, |it| it.divisor)
                    });
                    let piece = Piece { start: index * V::WIDTH, count: windows.len() };
                    y.store(piece, self.divided(folded, vector(&divisors)));
                }
            }
        }
    }

    #[inline(always)]
    fn search<V: WideVector>(
        &self,
        [y, found]: [Sheet<'_, true>; 2],
        x: Sheet<'_>,
        earlier: Option<Sheet<'_>>,
    ) {
        let SlideSettings { step, number_step, .. } = self.settings;
        match &self.across {
            Across::Inner => {
                for (position, taps) in self.windows.iter().enumerate() {
                    let (first, count) = (taps.first as usize, taps.count as usize);
                    let x = x.every(first, count, step);
                    let earlier = earlier.map(
                        #[inline(always)]
                        |all| all.every(first, count, step),
                    );
                    Piece::for_each::<V>(
                        x.len(),
                        #[inline(always)]
                        |piece| {
                            let [greatest, number] = greatest_tap::<V>(
                                (count, f32::from_bits(taps.number).into(), number_step),
                                #[inline(always)]
                                |tap| match earlier {
                                    Some(earlier) => {
                                        [x.row(tap).fetch(piece), earlier.row(tap).load(piece)]
                                    }
                                    None => [x.row(tap).fetch(piece), V::from(0.0)],
                                },
                            );
                            y.row(position).store(piece, greatest);
                            found.row(position).store(piece, number);
                        },
                    );
                }
            }
            Across::Results(bundles) => {
                let (step, x, y, found) = (step * x.len(), x.flat(), y.flat(), found.flat());
                let earlier = earlier.map(Sheet::flat);
                for bundle in bundles {
                    let [greatest, number] = greatest_tap::<V>(
                        (bundle.most_taps, vector(&bundle.numbers), number_step),
                        #[inline(always)]
                        |tap| {
                            let [x] = bundle.tap([x], tap, step, Greatest::IDLE);
                            match earlier {
                                Some(earlier) => [x, bundle.tap([earlier], tap, step, 0.0)[0]],
                                None => [x, V::from(0.0)],
                            }
                        },
                    );
                    y.store(bundle.written, greatest);
                    found.store(bundle.written, number);
                }
            }
            Across::Taps => {
                for (position, taps) in self.windows.iter().enumerate() {
                    let (greatest, tap) = greatest_of_row::<V>(taps.of(x.flat()));
                    let earlier = earlier
                        .map_or(0, |all| all.flat().get(taps.first as usize + tap).to_bits());
                    y.flat().set(position, greatest);
                    let number = taps.number + tap as u32 * number_step + earlier;
                    found.flat().set(position, f32::from_bits(number));
                }
            }
        }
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

/// The greatest of `count` taps, and its number. `tap` gives one, and what to add to its number.
#[inline(always)]
fn greatest_tap<V: Vector>(
    (count, first_number, number_step): (usize, V, u32),
    tap: impl Fn(usize) -> [V; 2],
) -> [V; 2] {
    if count == 0 {
        return [Greatest::IDLE.into(), first_number];
    }
    let ([mut greatest, earlier], mut number) = (tap(0), first_number);
    let mut found = number.add_bits(earlier);
    for index in 1..count {
        let [x, earlier] = tap(index);
        number = number.add_bits(f32::from_bits(number_step));
        let own = number.add_bits(earlier);
        found = V::select(x.equals(x), V::select(x.is_above(greatest), own, found), own);
        greatest = Greatest::combine(greatest, x);
    }
    [greatest, found]
}

/// The greatest element, and its position.
#[inline(always)]
fn greatest_of_row<V: WideVector>(row: Row<'_>) -> (f32, usize) {
    let all = Greatest::across(
        fold_along::<V, Greatest>(
            row,
            #[inline(always)]
            |x| x,
        ),
        1..V::WIDTH,
    );
    let greatest = all.elements()[0];
    if greatest.is_nan() {
        return (greatest, (0..row.len()).rfind(|&index| row.get(index).is_nan()).unwrap_or(0));
    }
    let mut start = 0;
    while start + V::WIDTH < row.len()
        && V::all(row.load::<V>(Piece::whole::<V>(start)).is_below(all))
    {
        start += V::WIDTH;
    }
    (greatest, (start..row.len()).find(|&index| row.get(index) == greatest).unwrap_or(0))
}

impl Bundle {
    /// A tap of each result in rows of one length, or `idle` for the results that have fewer.
    #[inline(always)]
    fn tap<V: WideVector, const N: usize>(
        &self,
        rows: [Row<'_>; N],
        tap: usize,
        step: usize,
        idle: f32,
    ) -> [V; N] {
        let (start, len, mut taps) = (self.start + tap * step, rows[0].len(), [V::from(idle); N]);
        let has_it = vector::<V>(&self.counts).is_above(tap as i32 as f32);
        macro_rules! gather {
            (|$row:ident| $vector:expr) => {
                for (tap, $row) in taps.iter_mut().zip(rows) {
                    *tap = V::select(has_it, $vector, idle);
                }
            };
        }
        let [low, high] = [start, start + V::WIDTH];
        if high + V::WIDTH <= len {
            let [low, high] = [Piece::whole::<V>(low), Piece::whole::<V>(high)];
            gather!(|row| V::permute_pair([row.fetch(low), row.load(high)], &self.sources));
        } else if high < len {
            let [low, high] = [Piece::whole::<V>(low), Piece::within::<V>(high, len)];
            gather!(|row| V::permute_pair([row.fetch(low), row.load(high)], &self.sources));
        } else {
            gather!(|row| row.fetch::<V>(Piece::within::<V>(low, len)).permute(&self.sources));
        }
        taps
    }
}

fn bundles(windows: &[Taps], inner: usize, width: usize) -> Vec<Bundle> {
    let reach = |some: &[Taps]| {
        let starts =
            some.iter().filter(|taps| taps.count > 0).map(|taps| taps.first as usize * inner);
        starts.clone().min().unwrap_or(0)..starts.max().unwrap_or(0) + inner
    };
    let (mut bundles, mut position) = (Vec::new(), 0);
    while position < windows.len() {
        let rest = &windows[position..];
        let fits = |&len: &usize| reach(&rest[..len]).len() <= 2 * width;
        let members = &rest[..(1..=rest.len().min(width / inner)).rfind(fits).unwrap_or(1)];
        let start = reach(members).start;
        let of_element = |index: usize| members[index / inner % members.len()];
        let source = |index| {
            (of_element(index).first as usize * inner + index % inner).saturating_sub(start)
        };
        bundles.push(Bundle {
            written: Piece { start: position * inner, count: members.len() * inner },
            start,
            most_taps: members.iter().map(|taps| taps.count as usize).fold(0, usize::max),
            sources: std::array::from_fn(|index| (source(index) % (2 * width)) as u32),
            counts: std::array::from_fn(|index| of_element(index).count as f32),
            numbers: std::array::from_fn(|index| f32::from_bits(of_element(index).number)),
            divisors: std::array::from_fn(|index| of_element(index).divisor),
        });
        position += members.len();
    }
    bundles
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

/// Output: the numbers of taps as bytes. Input: the same in 32 bits.
pub(crate) struct Narrowing;

impl TileKernel for Narrowing {
    const NAME: &'static str = "native:pooling";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[bytes, ..]: &Targets<'_>,
        &[words, ..]: &Sources<'_>,
    ) -> Result<()> {
        let [outers, sheets, rows, len] = bytes.dims();
        for at in (0..outers).flat_map(|a| (0..sheets).map(move |b| [a, b])) {
            for row in 0..rows {
                let to = bytes.sheet_of::<u8>(at).row(row);
                let from = words.sheet_of::<u32>(at).row(row).narrow(0, len);
                (0..len).for_each(
                    #[inline(always)]
                    |index| to.set(index, from.get(index) as u8),
                );
            }
        }
        Ok(())
    }
}
