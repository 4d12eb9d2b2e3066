//! The maximum of each window together with its index, which is the number of the tap that holds it.

use super::{Across, SlideSettings, Sliding, vector};
use crate::Result;
use crate::kernel::layers::folds::{Greatest, Reducer, fold_along};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::{Fold, Vector, WideVector};

impl Sliding {
    /// Writes the maxima of one sheet to `y`, and their indices, each plus that in `earlier`, to `found`.
    #[inline(always)]
    pub(super) fn search<V: WideVector>(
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

/// Returns the greatest of `count` taps, and its number. `tap` gives a tap's value, and what to add to its
/// number.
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
        (greatest, found) = challenged((greatest, found), (x, number.add_bits(earlier)));
    }
    [greatest, found]
}

/// The maximum and its number once a later tap has been seen.
#[inline(always)]
pub(super) fn challenged<V: Vector>((greatest, found): (V, V), (x, own): (V, V)) -> (V, V) {
    let found = V::select(x.equals(x), V::select(x.is_above(greatest), own, found), own);
    (Greatest::combine(greatest, x), found)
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

/// Narrows indices to bytes. Its output is the numbers of taps as u8, and its input the same in 32 bits.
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
