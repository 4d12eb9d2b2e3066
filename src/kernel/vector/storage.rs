//! How a quad of f32 becomes elements of a tensor's type, and back.
#![allow(unsafe_code)]

use super::{Fill, Floats, Partial, Port, Quad, Vector, four};
use crate::DataType;

/// An element type that the compiler knows, or [`Any`].
///
/// # Safety
///
/// In each method, the port has this type, and the elements that `fill` names lie at `at`.
pub(in crate::kernel) trait Storage: 'static {
    const TYPE: Option<DataType>;

    /// The quickest storage for whole, contiguous quads whose elements may come in any order. For
    /// `Any`, it is that of the type which gains most from one.
    type Unordered: Storage;

    /// Elements that do not exist read as 0.
    unsafe fn read<V: Vector, F: Fill>(port: Port, at: *const u8, fill: F) -> Quad<V>;

    /// Rounds to the nearest, ties to even.
    unsafe fn write<V: Vector, F: Fill>(port: Port, at: *mut u8, fill: F, value: Quad<V>);
}

/// Whether a loop deserves a copy for each common kind of tensor. The copies are most of the build
/// time, and gain little on narrow vectors and nothing without the optimiser.
pub(in crate::kernel) const fn specialises<V: Vector>() -> bool {
    V::WIDTH >= 8 && !cfg!(unoptimised)
}

/// Evaluates `$body` with `$T` as the storage for tensors that all have the `Option<DataType>`.
macro_rules! with_storage {
    ($V:ty, $data_type:expr, $T:ident => $body:expr) => {
        'chosen: {
            use $crate::kernel::vector;
            if const { vector::specialises::<$V>() } {
                with_storage!($data_type, 'chosen, $T => $body, F32 Bf16 F16);
            }
            type $T = vector::Any;
            $body
        }
    };
    ($data_type:expr, $label:lifetime, $T:ident => $body:expr, $($name:ident)*) => {$(
        if $data_type == Some($crate::DataType::$name) {
            type $T = $crate::kernel::vector::$name;
            break $label ($body);
        }
    )*};
}

pub(in crate::kernel) use with_storage;

pub(in crate::kernel) struct F32;

impl Storage for F32 {
    const TYPE: Option<DataType> = Some(DataType::F32);
    type Unordered = Self;

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn read<V: Vector, F: Fill>(port: Port, at: *const u8, fill: F) -> Quad<V> {
        let at = port.vectors(at.cast_mut());
        // SAFETY: each read is of the elements that the caller vouches for.
        Quad(unsafe {
            if const { F::IS_FULL } {
                four!(|i| at[i].cast::<V>().read_unaligned())
            } else {
                four!(|i| V::read_first(at[i], fill.counts::<V>().count(i)))
            }
        })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn write<V: Vector, F: Fill>(port: Port, at: *mut u8, fill: F, value: Quad<V>) {
        let at = port.vectors(at);
        // SAFETY: each write is of the elements that the caller vouches for, and `streams_at`
        // checks the alignment.
        unsafe {
            if const { !F::IS_FULL } {
                let fill = fill.counts::<V>();
                let streamed = port.streamed_vectors::<V>(at[0], fill, size_of::<V>());
                four!(|i| match i < streamed {
                    true => value.0[i].stream(at[i]),
                    false => value.0[i].write_first(at[i], fill.count(i)),
                });
            } else if port.streams_at(at[0]) {
                four!(|i| value.0[i].stream(at[i]));
            } else {
                four!(|i| at[i].cast::<V>().write_unaligned(value.0[i]));
            }
        }
    }
}

/// For results computed from bf16 and from numbers alone. A NaN among them has no low bits, which
/// rounding could carry into its exponent.
pub(in crate::kernel) struct Bf16;

impl Storage for Bf16 {
    const TYPE: Option<DataType> = Some(DataType::Bf16);
    type Unordered = Bf16Pairs;

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn read<V: Vector, F: Fill>(port: Port, at: *const u8, fill: F) -> Quad<V> {
        // SAFETY: the caller's promise carries over.
        let halves = unsafe { read_halves::<V, F>(port, at, fill) };
        Quad(four!(|i| V::from_bf16(halves[i])))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn write<V: Vector, F: Fill>(port: Port, at: *mut u8, fill: F, value: Quad<V>) {
        let [a, b, c, d] = round_high_halves(port, value).0;
        let ([a, b], [c, d]) = (V::high_halves([a, b]), V::high_halves([c, d]));
        // SAFETY: the caller's promise carries over.
        unsafe { write_halves::<V, F>(port, at, fill, [a, b, c, d]) };
    }
}

/// As [`Bf16`], but each loaded vector gives one of its even elements and one of its odd ones, which
/// needs no shuffle. The quad must be whole and contiguous.
pub(in crate::kernel) struct Bf16Pairs;

const HIGH_HALF: f32 = f32::from_bits(0xffff_0000);

impl Storage for Bf16Pairs {
    const TYPE: Option<DataType> = Some(DataType::Bf16);
    type Unordered = Self;

    #[inline(always)]
    unsafe fn read<V: Vector, F: Fill>(_: Port, at: *const u8, _: F) -> Quad<V> {
        // SAFETY: a whole, contiguous quad of bf16 has the bytes of two vectors.
        let [a, b] =
            unsafe { [at.cast::<V>().read_unaligned(), at.cast::<V>().add(1).read_unaligned()] };
        Quad([a.shift_left(16), a.and_bits(HIGH_HALF), b.shift_left(16), b.and_bits(HIGH_HALF)])
    }

    #[inline(always)]
    unsafe fn write<V: Vector, F: Fill>(port: Port, at: *mut u8, _: F, value: Quad<V>) {
        let [a, b, c, d] = round_high_halves(port, value).0;
        let low = a.shift_right(16).add_bits(b.and_bits(HIGH_HALF));
        let high = c.shift_right(16).add_bits(d.and_bits(HIGH_HALF));
        // SAFETY: as for `read`, and `streams_at` checks the alignment.
        unsafe {
            if port.streams_at(at) {
                low.stream(at);
                high.stream(at.add(size_of::<V>()));
            } else {
                at.cast::<V>().write_unaligned(low);
                at.cast::<V>().add(1).write_unaligned(high);
            }
        }
    }
}

/// Makes the high half of each element its nearest bf16.
#[inline(always)]
fn round_high_halves<V: Vector>(port: Port, value: Quad<V>) -> Quad<V> {
    if port.is_exact {
        return value;
    }
    let is_odd = value.shift_right(16).and_bits(f32::from_bits(1));
    value.add_bits(f32::from_bits(0x7fff)).add_bits(is_odd)
}

pub(in crate::kernel) struct F16;

impl Storage for F16 {
    const TYPE: Option<DataType> = Some(DataType::F16);
    type Unordered = Self;

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn read<V: Vector, F: Fill>(port: Port, at: *const u8, fill: F) -> Quad<V> {
        // SAFETY: the caller's promise carries over.
        let halves = unsafe { read_halves::<V, F>(port, at, fill) };
        Quad(four!(|i| V::from_f16(halves[i])))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn write<V: Vector, F: Fill>(port: Port, at: *mut u8, fill: F, value: Quad<V>) {
        // SAFETY: the caller's promise carries over.
        unsafe { write_halves::<V, F>(port, at, fill, four!(|i| value.0[i].to_f16())) };
    }
}

/// Asks the port for its type at each quad. Partial quads take a call, since their code is long.
pub(in crate::kernel) struct Any;

impl Storage for Any {
    const TYPE: Option<DataType> = None;
    type Unordered = Bf16Pairs;

    #[inline(always)]
    unsafe fn read<V: Vector, F: Fill>(port: Port, at: *const u8, fill: F) -> Quad<V> {
        // SAFETY: the caller's promise carries over.
        unsafe {
            if const { F::IS_FULL } {
                Self::read_inline(port, at, fill)
            } else {
                Self::read_partial(port, at, fill.counts::<V>())
            }
        }
    }

    #[inline(always)]
    unsafe fn write<V: Vector, F: Fill>(port: Port, at: *mut u8, fill: F, value: Quad<V>) {
        // SAFETY: the caller's promise carries over.
        unsafe {
            if const { F::IS_FULL } {
                Self::write_inline(port, at, fill, value)
            } else {
                Self::write_partial(port, at, fill.counts::<V>(), value)
            }
        }
    }
}

/// These are safe as the methods of [`Storage`] are.
impl Any {
    #[inline(always)]
    unsafe fn read_inline<V: Vector, F: Fill>(port: Port, at: *const u8, fill: F) -> Quad<V> {
        // SAFETY: each arm reads the port's own type.
        unsafe {
            match port.data_type {
                DataType::F32 => F32::read(port, at, fill),
                DataType::Bf16 => Bf16::read(port, at, fill),
                _ => F16::read(port, at, fill),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_inline<V: Vector, F: Fill>(port: Port, at: *mut u8, fill: F, value: Quad<V>) {
        // SAFETY: each arm writes the port's own type.
        unsafe {
            match port.data_type {
                DataType::F32 => F32::write(port, at, fill, value),
                DataType::Bf16 => {
                    let value = Quad::select(value.equals(value), value, f32::NAN);
                    Bf16::write(port.storing_exact(false), at, fill, value)
                }
                _ => F16::write(port, at, fill, value),
            }
        }
    }

    #[inline(always)]
    unsafe fn read_partial<V: Vector>(port: Port, at: *const u8, fill: Partial) -> Quad<V> {
        // SAFETY: the caller's promise carries over.
        V::enter(
            #[inline(always)]
            move || unsafe { Self::read_inline(port, at, fill) },
        )
    }

    #[inline(always)]
    unsafe fn write_partial<V: Vector>(port: Port, at: *mut u8, fill: Partial, value: Quad<V>) {
        // SAFETY: the caller's promise carries over.
        V::enter(
            #[inline(always)]
            move || unsafe { Self::write_inline(port, at, fill, value) },
        );
    }
}

/// # Safety
///
/// As for [`Storage::read`], with elements of 16 bits.
#[inline(always)]
unsafe fn read_halves<V: Vector, F: Fill>(port: Port, at: *const u8, fill: F) -> [V::Halves; 4] {
    let at = port.vectors(at.cast_mut());
    // SAFETY: each read is of the elements that the caller vouches for.
    unsafe {
        if const { F::IS_FULL } {
            four!(|i| at[i].cast::<V::Halves>().read_unaligned())
        } else {
            four!(|i| V::read_first_halves(at[i], fill.counts::<V>().count(i)))
        }
    }
}

/// # Safety
///
/// As for [`Storage::write`], with elements of 16 bits.
#[inline(always)]
unsafe fn write_halves<V: Vector, F: Fill>(
    port: Port,
    at: *mut u8,
    fill: F,
    halves: [V::Halves; 4],
) {
    let at = port.vectors(at);
    // SAFETY: each write is of the elements that the caller vouches for, and `streams_at` checks
    // the alignment.
    unsafe {
        if const { !F::IS_FULL } {
            let fill = fill.counts::<V>();
            let streamed = port.streamed_vectors::<V>(at[0], fill, size_of::<V::Halves>());
            four!(|i| match i < streamed {
                true => V::stream_halves(halves[i], at[i]),
                false => V::write_first_halves(halves[i], at[i], fill.count(i)),
            });
        } else if port.streams_at(at[0]) {
            four!(|i| V::stream_halves(halves[i], at[i]));
        } else {
            four!(|i| at[i].cast::<V::Halves>().write_unaligned(halves[i]));
        }
    }
}
