//! Runs maps along some axes, on tensors of any layout.

use std::iter::zip;

use crate::kernel::layers::resample::{AxisMap, ResampledTypes, Resampling};
use crate::ops::bounds::check_memory;
use crate::plan::{Shaped, Whole};
use crate::{Error, Result};

/// The most positions that a map has a table for.
const MAX_MAPPED: usize = 1 << 26;
/// The bytes that planning takes for a position.
const TABLE_SIZE: usize = 64;
/// A plane of up to this many elements is one line, since its rows would be too short to repay their start.
const SMALL_PLANE: usize = 256;
/// A pixel of this many elements makes a line of its own, if only one axis is mapped, so that threads can share an image.
const LONG_PIXEL: usize = 64;

pub(in crate::ops::layers) fn check_mapped(positions: usize) -> Result<()> {
    if positions > MAX_MAPPED {
        let what = format_args!(
            "changing the size of an axis, or of an image's rows, of {positions} positions"
        );
        return Err(Error::unsupported(what, "keep them within 2^26, or take the image in parts"));
    }
    Ok(())
}

/// Checks that the tables of this many positions can be made.
pub(in crate::ops::layers) fn check_tables(positions: usize) -> Result<()> {
    check_mapped(positions)?;
    check_memory(positions * TABLE_SIZE)
}

/// A pass of an operator that maps some axes.
pub(in crate::ops::layers) struct Resampler<'m> {
    /// x and y have one rank, and may be gradients.
    pub(in crate::ops::layers) x: Shaped,
    pub(in crate::ops::layers) y: Shaped,
    pub(in crate::ops::layers) is_backward: bool,
    /// The value of an element of y that has no taps.
    pub(in crate::ops::layers) fill: f64,
    /// The axes that change.
    pub(in crate::ops::layers) axes: Vec<usize>,
    /// Gives the forward map of an axis, from its number and the lengths that x and y have along it.
    pub(in crate::ops::layers) map: &'m dyn Fn(usize, [usize; 2]) -> AxisMap,
}

impl Resampler<'_> {
    pub(in crate::ops::layers) fn lower(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (from, to) = &if self.is_backward {
            (self.y.clone(), self.x.clone())
        } else {
            (self.x.clone(), self.y.clone())
        };
        if self.is_backward {
            self.fill = 0.0;
        }
        if !to.is_wanted() || from.len() == 0 {
            return whole.fill(to, self.fill);
        }
        // One pass takes the time of an image that has the greater length along each axis. If that is far larger than both
        // tensors, the axes that shrink go first.
        let greater =
            zip(&from.dims, &to.dims).map(|(a, b)| *a.max(b)).fold(1, usize::saturating_mul);
        if greater / 4 <= from.len() + to.len() {
            return self.pass(whole, &self.axes, from, to);
        }
        let (shrinking, others): (Vec<_>, Vec<_>) =
            self.axes.iter().partition(|&&axis| to.dims[axis] < from.dims[axis]);
        let lesser = Vec::from_iter(zip(&from.dims, &to.dims).map(|(a, b)| *a.min(b)));
        let between = &whole.scratch_like(from, &lesser)?;
        self.pass(whole, &shrinking, from, between)?;
        self.pass(whole, &others, between, to)
    }

    fn pass(
        &self,
        whole: &mut Whole<'_, '_>,
        axes: &[usize],
        from: &Shaped,
        to: &Shaped,
    ) -> Result<()> {
        if axes.is_empty() {
            return whole.copy(to, from);
        }
        let LineOrder { order, planes, across, along } = LineOrder::best(axes, from, to);
        let (from, to) = (from.permuted(&order), to.permuted(&order));
        for range in [planes..across, across..along] {
            let len = zip(&from.dims[range.clone()], &to.dims[range]).map(|(a, b)| *a.max(b));
            check_tables(len.fold(1, usize::saturating_mul))?;
        }
        let map_of = |&axis: &usize| match axes.contains(&axis) {
            true => {
                let map = (self.map)(axis, [self.x.dims[axis], self.y.dims[axis]]);
                if self.is_backward { map.transposed() } else { map }
            }
            false => AxisMap::identity(
                from.dims[order.iter().position(|&it| it == axis).expect("it is an axis")],
            ),
        };
        let joint = |axes: &[usize]| {
            axes.iter().map(map_of).reduce(|outer, inner| outer.with_inner(&inner))
        };
        let across_lines = joint(&order[planes..across]);
        let inner = to.dims[along..].iter().product();

        whole.scoped(|whole| {
            let x = match as_lines(&from, planes, across) {
                Some(x) => x,
                None => {
                    as_lines(&whole.row_major_input(&from)?, planes, across).expect("it is dense")
                }
            };
            let y = match as_lines(&to, planes, across) {
                Some(y) => y,
                None => {
                    as_lines(&whole.row_major_output(&to)?, planes, across).expect("it is dense")
                }
            };
            let types = ResampledTypes {
                input: x.data_type(),
                output: y.data_type(),
                accumulates: y.accumulates(),
            };
            let kernel = Resampling::new(
                across_lines,
                joint(&order[across..along]),
                [y.dims[2], inner],
                types,
                self.fill as f32,
            );
            let threads = whole.threads_for(from.len().max(to.len())).min(y.len() / y.dims[3]);
            let scratch_size = kernel.scratch_size();
            whole.undivided(
                kernel,
                threads,
                scratch_size,
                &y.accumulating(false).bytes(),
                &[&x.bytes()],
            )
        })
    }
}

/// The axes in the order in which the kernel walks them. Each number is the end of a group of those, and the rest form a pixel.
struct LineOrder {
    order: Vec<usize>,
    /// The axes before the first that is mapped.
    planes: usize,
    /// The axes that count the lines of a plane.
    across: usize,
    /// The axis along a line, if that is mapped.
    along: usize,
}

impl LineOrder {
    /// Chooses the order that needs the fewest elements copied.
    fn best(axes: &[usize], from: &Shaped, to: &Shaped) -> Self {
        let plain = Vec::from_iter(0..to.rank());
        let mut channels_last = plain.clone();
        channels_last[1..].rotate_left(usize::from(to.rank() > 1));
        let copied = |lines: &Self| {
            let misfits = [from, to].into_iter().filter(|it| {
                as_lines(&it.permuted(&lines.order), lines.planes, lines.across).is_none()
            });
            misfits.map(Shaped::len).sum::<usize>()
        };
        let candidates = [plain, channels_last, from.order(), to.order()];
        candidates
            .map(|order| Self::new(order, axes, [from, to]))
            .into_iter()
            .min_by_key(copied)
            .expect("there are four")
    }

    fn new(order: Vec<usize>, axes: &[usize], tensors: [&Shaped; 2]) -> Self {
        let is_mapped = |axis: &usize| axes.contains(axis);
        let planes = order.iter().position(is_mapped).expect("an axis is mapped");
        let along = order.iter().rposition(is_mapped).expect("an axis is mapped") + 1;
        let len_from = |first: usize| {
            let len = |tensor: &Shaped| {
                order[first..].iter().map(|&axis| tensor.dims[axis]).product::<usize>()
            };
            len(tensors[0]).max(len(tensors[1]))
        };
        let across = match len_from(along) {
            LONG_PIXEL.. if axes.len() == 1 => along,
            _ if len_from(planes) <= SMALL_PLANE => planes,
            _ => along - 1,
        };
        Self { order, planes, across, along }
    }
}

/// Views a tensor as `[a, b, lines, line]` with contiguous lines, if its layout has such a view.
fn as_lines(tensor: &Shaped, planes: usize, across: usize) -> Option<Shaped> {
    // Where no axis before the line is mapped, the planes count as the lines of one plane.
    let ends = match across == planes {
        true => [0, 0, usize::from(planes > 1), planes, tensor.rank()],
        false => [0, planes.min(1), planes, across, tensor.rank()],
    };
    let dims =
        Vec::from_iter(ends.windows(2).map(|ends| tensor.dims[ends[0]..ends[1]].iter().product()));
    let is_blocked = (0..tensor.rank()).any(|axis| tensor.block(axis) > 1);
    tensor.reshaped(&dims).filter(|view| !is_blocked && (dims[3] == 1 || view.stride(3) == 1))
}
