//! The gradient of a max pooling: each element of dy goes to the tap that won.

use std::hint::select_unpredictable;

use super::number::{Number, Total};
use super::row::Sheet;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::WideVector;

/// The windows of a tile along one axis.
#[derive(Clone, Copy)]
pub(crate) struct TileAxis {
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    /// Where the first window starts, counted from the tile's first input.
    pub(crate) origin: isize,
}

impl TileAxis {
    pub(crate) const POINT: Self =
        Self { inputs: 1, outputs: 1, kernel: 1, stride: 1, dilation: 1, origin: 0 };

    /// It wraps round for a window that starts before the tile.
    fn start(&self, window: usize) -> usize {
        (window * self.stride).wrapping_add_signed(self.origin)
    }
}

/// Output: dx, in f32 or f64. Inputs: dy, and the number of each window's tap. They have the dims
/// `[a, b, positions, inner]`. A tap outside the tile is passed over.
pub(crate) struct Scattering {
    axes: [TileAxis; 3],
    /// For tiles in which one comparison finds such a tap.
    tables: Option<ScatterTables>,
}

/// Distances in elements, which wrap round where they are negative.
struct ScatterTables {
    /// To the start of each element's window.
    starts: Vec<u32>,
    /// From there to each tap.
    taps: Box<[u32; 256]>,
}

impl Scattering {
    /// It `leaves_at_the_ends` if the tensors are dense, and a tap that won can lie outside the tile
    /// only along its outermost axis.
    pub(crate) fn new(axes: [TileAxis; 3], inner: usize, leaves_at_the_ends: bool) -> Self {
        const MAX_TABLE: usize = 1 << 20;
        let reach = axes
            .iter()
            .map(|axis| axis.inputs + axis.outputs * axis.stride + axis.kernel * axis.dilation);
        let len = axes.iter().map(|axis| axis.outputs).fold(inner, usize::saturating_mul);
        let is_modest = len <= MAX_TABLE && reach.fold(inner, usize::saturating_mul) < 1 << 31;
        let in_elements = |at: [usize; 3]| flat(&axes, at).wrapping_mul(inner) as u32;
        let tables = (leaves_at_the_ends && is_modest).then(|| ScatterTables {
            starts: window_starts(&axes)
                .flat_map(|start| {
                    (0..inner as u32).map(move |index| in_elements(start).wrapping_add(index))
                })
                .collect(),
            taps: Box::new(std::array::from_fn(|number| in_elements(steps_to(&axes, number)))),
        });
        Self { axes, tables }
    }

    #[inline(never)]
    fn by_tables(
        tables: &ScatterTables,
        dx: Sheet<'_, true>,
        dy: Sheet<'_>,
        numbers: Sheet<'_, false, u8>,
    ) {
        let len = tables.starts.len();
        let (dx, dy, numbers) =
            (dx.flat(), dy.flat().narrow(0, len), numbers.flat().narrow(0, len));
        dx.clear();
        for (index, start) in tables.starts.iter().enumerate() {
            let at = start.wrapping_add(tables.taps[usize::from(numbers.get(index))]) as usize;
            // A branch would be mispredicted in the windows that reach into the next tile.
            let (at, bits) =
                select_unpredictable(at < dx.len(), (at, dy.get(index).to_bits()), (0, 0));
            dx.set(at, dx.get(at) + f32::from_bits(bits));
        }
    }

    #[inline(never)]
    fn by_axes<T: Total, N: Number + Into<u32>>(
        &self,
        dx: Sheet<'_, true, T>,
        dy: Sheet<'_>,
        numbers: Sheet<'_, false, N>,
    ) {
        match dx.is_flat() {
            true => dx.flat().clear(),
            false => (0..dx.rows()).for_each(|row| dx.row(row).clear()),
        }
        for (window, start) in window_starts(&self.axes).enumerate() {
            for inner in 0..dy.len() {
                let steps = steps_to(&self.axes, numbers.row(window).get(inner).into() as usize);
                let at = [0, 1, 2].map(|axis| start[axis].wrapping_add(steps[axis]));
                if (0..3).all(|axis| at[axis] < self.axes[axis].inputs) {
                    let dx = dx.row(flat(&self.axes, at));
                    dx.set(inner, dx.get(inner) + dy.row(window).get(inner).into());
                }
            }
        }
    }
}

fn window_starts([depth, height, width]: &[TileAxis; 3]) -> impl Iterator<Item = [usize; 3]> {
    let rows = (0..depth.outputs).flat_map(|d| (0..height.outputs).map(move |h| (d, h)));
    rows.flat_map(move |(d, h)| {
        (0..width.outputs).map(move |w| [depth.start(d), height.start(h), width.start(w)])
    })
}

/// The positions from a window's start to one of its taps, along each axis.
fn steps_to([depth, height, width]: &[TileAxis; 3], number: usize) -> [usize; 3] {
    let (rows, w) = (number / width.kernel, number % width.kernel);
    let d = rows / height.kernel % depth.kernel;
    [d * depth.dilation, rows % height.kernel * height.dilation, w * width.dilation]
}

fn flat([_, height, width]: &[TileAxis; 3], [d, h, w]: [usize; 3]) -> usize {
    d.wrapping_mul(height.inputs).wrapping_add(h).wrapping_mul(width.inputs).wrapping_add(w)
}

impl TileKernel for Scattering {
    const NAME: &'static str = "native:pooling";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[dx, ..]: &Targets<'_>,
        &[dy, numbers, ..]: &Sources<'_>,
    ) -> Result<()> {
        for at in (0..dx.dims()[0]).flat_map(|a| (0..dx.dims()[1]).map(move |b| [a, b])) {
            let dy = dy.sheet_of(at);
            match (dx.holds::<f32>(), numbers.holds::<u8>(), &self.tables) {
                (true, true, Some(tables)) => {
                    Self::by_tables(tables, dx.sheet_of(at), dy, numbers.sheet_of(at))
                }
                (true, true, None) => {
                    self.by_axes::<f32, u8>(dx.sheet_of(at), dy, numbers.sheet_of(at))
                }
                (true, false, _) => {
                    self.by_axes::<f32, u32>(dx.sheet_of(at), dy, numbers.sheet_of(at))
                }
                (false, true, _) => {
                    self.by_axes::<f64, u8>(dx.sheet_of(at), dy, numbers.sheet_of(at))
                }
                (false, false, _) => {
                    self.by_axes::<f64, u32>(dx.sheet_of(at), dy, numbers.sheet_of(at))
                }
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        self.tables
            .as_ref()
            .map_or(0, |tables| size_of_val(&tables.starts[..]) + size_of_val(&*tables.taps))
    }
}
