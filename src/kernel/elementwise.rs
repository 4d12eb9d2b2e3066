//! The one loop of the element-wise vector kernels, which differ only in their formulas.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::arithmetic::Term;
use super::vector::{
    Any, Fill, Floats, Grid, Plane, Port, Quad, Storage, Vector, Visitor, four, opaque,
    prefetch_quad, specialises, with_storage, with_vector,
};
use super::{Addresses, Kernel, Strided};
use crate::DataType;
use crate::runtime::float_mode::flushing_denormals;

/// How many bytes ahead to prefetch. A CPU's own prefetcher stops at each page.
const PREFETCH_DISTANCE: usize = 1024;

pub(crate) trait Formula: 'static {
    const KIND: FormulaKind;
    const TAKES_DY: bool = false;
    /// Whether the parameter is an operand, contiguous along the rows or constant along them.
    const TAKES_SLOPES: bool = false;
    /// Whether each result is 0 or an input.
    const ONLY_SELECTS: bool = false;

    /// Without a dy, x stands in for it.
    fn apply<F: Floats>(x: F, dy: F, parameter: F, constants: Constants) -> F;
}

/// What only a few formulas ask for.
#[derive(Clone, Copy)]
pub(crate) struct Constants {
    /// Which arithmetic to do.
    pub(super) term: Term,
    /// A second parameter.
    #[cfg_attr(not(feature = "layers"), expect(dead_code, reason = "only a clip has one"))]
    pub(super) second: f32,
}

#[derive(Clone, Copy)]
pub(crate) enum FormulaKind {
    Copy,
    Rectifier,
    Arithmetic,
    /// So much arithmetic that asking for the type at each quad costs little.
    Smooth,
    /// A formula that has one loop for all types too, but keeps denormals.
    #[cfg(feature = "layers")]
    Elementary,
}

impl FormulaKind {
    const fn asks_for_types(self) -> bool {
        !matches!(self, Self::Copy | Self::Rectifier | Self::Arithmetic)
    }

    const fn has_common_loop<T: Storage>(self) -> bool {
        T::TYPE.is_some() || self.asks_for_types()
    }
}

/// Declares formulas, each as a type with the given constants of [`Formula`] set.
macro_rules! formulas {
    ($kind:ident: $(
        $(#[$doc:meta])* $name:ident $(($($flag:ident),*))? = |$x:ident, $dy:pat_param, $a:pat_param $(, $constants:pat_param)?| $result:expr;
    )*) => {$(
        $(#[$doc])*
        pub(crate) struct $name;

        impl $crate::kernel::elementwise::Formula for $name {
            const KIND: $crate::kernel::elementwise::FormulaKind = $crate::kernel::elementwise::FormulaKind::$kind;
            $($(const $flag: bool = true;)*)?

            #[cfg_attr(not(unoptimised), inline(always))]
            fn apply<F: $crate::kernel::vector::Floats>($x: F, $dy: F, $a: F, _constants: $crate::kernel::elementwise::Constants) -> F {
                $(let $constants = _constants;)?
                $result
            }
        }
    )*};
}

pub(super) use formulas;

/// The constant parameters of a formula, or zeros.
pub(crate) type Parameters = [f32; 2];

/// Makes the kernel of one formula: [`Elementwise::new`] for it.
pub(crate) type Constructor = fn([usize; 2], &[Strided<2>], Parameters) -> Elementwise;

/// Operands: the output, x, and then dy and the slopes if the formula takes them. Rows are contiguous.
pub(crate) struct Elementwise {
    kind: FormulaKind,
    dims: [usize; 2],
    /// The output, x, dy and the slopes. x stands in for those that are missing.
    operands: [Strided<2>; 4],
    parameter: f32,
    pub(super) constants: Constants,
    uniform_type: Option<DataType>,
    run: unsafe fn(&Self, &Addresses),
}

impl Elementwise {
    pub(crate) fn new<E: Formula>(
        dims: [usize; 2],
        operands: &[Strided<2>],
        [parameter, second]: Parameters,
    ) -> Self {
        // A constant is read once for each row, in whatever type it has.
        let is_constant = E::TAKES_SLOPES && operands[operands.len() - 1].strides[1] == 0;
        let uniform_type =
            super::uniform_type(&operands[..operands.len() - usize::from(is_constant)]);
        let run = with_vector!(V => if const { matches!(E::KIND, FormulaKind::Smooth) } {
            // SAFETY: the loop is a call of `enter`, and its floats are only stored.
            |kernel: &Self, at: &Addresses| unsafe { flushing_denormals(|| kernel.map::<V, Any, E>(at)) }
        } else if const { E::KIND.asks_for_types() } {
            Self::map::<V, Any, E>
        } else {
            with_storage!(V, uniform_type, T => Self::map::<V, T, E> as unsafe fn(&Self, &Addresses))
        });
        let operands = indices::<E>().map(|index| operands[index]);
        let constants = Constants { term: Term::First, second };
        Self { kind: E::KIND, dims, operands, parameter, constants, uniform_type, run }
    }

    /// # Safety
    ///
    /// As for [`Kernel::run`], and `T` is `Any` or the type of all operands.
    #[inline(always)]
    unsafe fn map<V: Vector, T: Storage, E: Formula>(&self, at: &Addresses) {
        V::enter(
            #[inline(always)]
            || {
                let (plane, indices) = (Plane::new::<V>(self.dims), const { indices::<E>() });
                let tensors = four!(|i| {
                    let operand = self.operands[i];
                    OpenTensor { operand, port: plane.port::<V>(&operand), origin: at[indices[i]] }
                });
                let parameter = Quad::from(self.parameter);
                let visitor = Mapping::<V, T, E> {
                    tensors,
                    parameter,
                    constants: self.constants,
                    prefetches: self.operands[0].is_far || self.operands[1].is_far,
                    uniform_type: self.uniform_type,
                    types: PhantomData,
                };
                plane.for_each::<V>(&tensors[0].operand, at[0], visitor);
            },
        );
    }
}

impl Kernel for Elementwise {
    fn name(&self) -> &'static str {
        match self.kind {
            FormulaKind::Copy => "native:copy",
            FormulaKind::Rectifier => "native:rectifier",
            FormulaKind::Arithmetic => "native:arithmetic",
            _ => "native:activation",
        }
    }

    unsafe fn run(&self, at: &Addresses) {
        // SAFETY: `new` chose the loop for these operands.
        unsafe { (self.run)(self, at) };
    }
}

/// Where the output, x, dy and the slopes stand among a formula's operands.
const fn indices<E: Formula>() -> [usize; 4] {
    let dy = 1 + E::TAKES_DY as usize;
    [0, 1, dy, if E::TAKES_SLOPES { dy + 1 } else { 1 }]
}

#[derive(Clone, Copy)]
struct OpenTensor {
    operand: Strided<2>,
    port: Port,
    origin: *mut u8,
}

/// Made only by [`Elementwise::map`], for the tensors that its caller vouches for.
struct Mapping<V, T, E> {
    tensors: [OpenTensor; 4],
    parameter: Quad<V>,
    constants: Constants,
    prefetches: bool,
    uniform_type: Option<DataType>,
    types: PhantomData<(T, E)>,
}

impl<V: Vector, T: Storage, E: Formula> Visitor for Mapping<V, T, E> {
    #[inline(always)]
    fn visit<F: Fill>(&self, grid: Grid, fill: F) {
        // The commonest case gets a loop in which all but the addresses is constant.
        let asks_for_types = const { E::KIND.asks_for_types() };
        let is_common = match asks_for_types {
            true => self.uniform_type == T::Unordered::TYPE,
            false => self.tensors[0].port.is_plain(),
        };
        if const { F::IS_FULL && specialises::<V>() && E::KIND.has_common_loop::<T>() }
            && let Some(data_type) = T::Unordered::TYPE
            && is_common
            && grid.steps[0] == 1
        {
            let size = data_type.size();
            let mut tensors = four!(|i| {
                let OpenTensor { operand, port, origin } = self.tensors[i];
                let operand = Strided { strides: [operand.strides[0], size], ..operand };
                let port = port.assuming_pitch(V::WIDTH * size).assuming_plain(!asks_for_types);
                OpenTensor { operand, port, origin }
            });
            tensors[3] = self.tensors[3];
            let Self { parameter, constants, prefetches, uniform_type, .. } = *self;
            let map = Mapping::<V, T::Unordered, E> {
                tensors,
                parameter,
                constants,
                prefetches,
                uniform_type,
                types: PhantomData,
            };
            let grid = Grid { steps: [1, 4 * V::WIDTH], ..grid };
            return map.map_quads(grid, fill);
        }
        self.map_quads(grid, fill);
    }
}

impl<V: Vector, T: Storage, E: Formula> Mapping<V, T, E> {
    /// As [`Visitor::visit`].
    #[inline(always)]
    fn map_quads(&self, Grid { start, counts, steps }: Grid, fill: impl Fill) {
        let moved = |at: [*mut u8; 4], rows, columns| {
            four!(|i| opaque(self.tensors[i].operand.element(at[i], rows, columns)))
        };
        let mut line = moved(four!(|i| self.tensors[i].origin), start[0], start[1]);
        for _ in 0..counts[0] {
            let (mut at, slopes) = (line, &self.tensors[3]);
            // SAFETY: the plane's walk names only elements inside `dims`.
            unsafe {
                let constant = match slopes.operand.strides[1] {
                    _ if const { !E::TAKES_SLOPES } => Some(self.parameter),
                    0 => Some(repeat_slopes(slopes, at[3], fill)),
                    _ => None,
                };
                for _ in 0..counts[1] {
                    self.map_quad(at, fill, constant);
                    at = moved(at, 0, steps[1]);
                }
            }
            line = moved(line, steps[0], 0);
        }
    }

    /// # Safety
    ///
    /// The addresses and `fill` name elements inside the plane.
    #[inline(always)]
    unsafe fn map_quad(&self, at: [*mut u8; 4], fill: impl Fill, constant: Option<Quad<V>>) {
        let [output, x, dy, slopes] = self.tensors;
        if self.prefetches {
            prefetch_quad::<V, T>(at[1].wrapping_add(PREFETCH_DISTANCE));
            if const { E::TAKES_DY } {
                prefetch_quad::<V, T>(at[2].wrapping_add(PREFETCH_DISTANCE));
            }
            if const { matches!(E::KIND, FormulaKind::Arithmetic) } {
                prefetch_quad::<V, T>(at[3].wrapping_add(PREFETCH_DISTANCE));
            }
            if !output.port.streams() {
                prefetch_quad::<V, T>(at[0].wrapping_add(PREFETCH_DISTANCE));
            }
        }
        // SAFETY: the caller's promise carries over.
        unsafe {
            let x = x.port.load::<V, T>(at[1], fill);
            let dy = if const { E::TAKES_DY } { dy.port.load::<V, T>(at[2], fill) } else { x };
            let parameter = match constant {
                Some(parameter) => parameter,
                None => slopes.port.load::<V, T>(at[3], fill),
            };
            let port = output.port.storing_exact(E::ONLY_SELECTS);
            port.store::<V, T>(at[0], fill, E::apply(x, dy, parameter, self.constants));
        }
    }
}

/// Each vector's one slope, in all its elements.
///
/// # Safety
///
/// `from` and `fill` name slopes inside the plane.
#[inline(always)]
unsafe fn repeat_slopes<V: Vector>(slopes: &OpenTensor, from: *mut u8, fill: impl Fill) -> Quad<V> {
    let from = slopes.port.vectors(from);
    // SAFETY: a slope is read only for a vector that has elements.
    Quad(four!(|i| V::from(unsafe {
        match slopes.operand.data_type {
            _ if fill.counts::<V>().count(i) == 0 => 0.0,
            DataType::F32 => from[i].cast::<f32>().read(),
            _ => slopes.operand.read(from[i]) as f32,
        }
    })))
}
