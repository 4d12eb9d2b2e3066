//! Stand-ins for instructions that some vectors lack. Tails move as two pieces that may overlap.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Reads `count` bytes as the low ones of an integer. They stay in registers, since a wide load of
/// narrow stores would stall.
///
/// # Safety
///
/// `count` is at most 8, and as many bytes are readable at `from`.
#[inline(always)]
pub(super) unsafe fn read_bytes(from: *const u8, count: usize) -> u64 {
    macro_rules! both_ends {
        ($piece:ty) => {{
            let last = count - size_of::<$piece>();
            let read =
                |at| u64::from(<$piece>::from_le_bytes(from.add(at).cast::<[u8; _]>().read()));
            read(0) | read(last) << (8 * last)
        }};
    }
    // SAFETY: each arm's piece is at most `count`, so both ends lie inside it.
    unsafe {
        match count {
            4.. => both_ends!(u32),
            2.. => both_ends!(u16),
            1 => from.read().into(),
            0 => 0,
        }
    }
}

/// # Safety
///
/// `count` elements are readable at `from` and fit a `Whole`, which any bits are.
#[inline(always)]
pub(super) unsafe fn read_first<Whole, Element>(from: *const u8, count: usize) -> Whole {
    let mut whole = MaybeUninit::<Whole>::zeroed();
    // SAFETY: the caller's promise covers both sides.
    unsafe {
        copy_first::<Whole, Element>(from, whole.as_mut_ptr().cast(), count);
        whole.assume_init()
    }
}

/// # Safety
///
/// `count` elements are writable at `to`, and a `Whole` has as many.
#[inline(always)]
pub(super) unsafe fn write_first<Whole, Element>(whole: Whole, to: *mut u8, count: usize) {
    // SAFETY: the caller's promise covers both sides.
    unsafe {
        if count * size_of::<Element>() == size_of::<Whole>() {
            to.cast::<Whole>().write_unaligned(whole);
        } else {
            copy_first::<Whole, Element>((&raw const whole).cast(), to, count);
        }
    }
}

/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`], and `count` elements fit a `Whole`.
#[inline(always)]
unsafe fn copy_first<Whole, Element>(from: *const u8, to: *mut u8, count: usize) {
    const { assert!(size_of::<Whole>() <= 8 * size_of::<Element>()) };
    macro_rules! both_ends {
        ($piece:literal) => {{
            let (last, size) =
                ((count - $piece) * size_of::<Element>(), $piece * size_of::<Element>());
            to.copy_from_nonoverlapping(from, size);
            to.add(last).copy_from_nonoverlapping(from.add(last), size);
        }};
    }
    // SAFETY: each arm's piece is at most `count`, so both ends lie inside it.
    unsafe {
        match count {
            0 => {}
            1 => to.copy_from_nonoverlapping(from, size_of::<Element>()),
            2 | 3 => both_ends!(2),
            _ => both_ends!(4),
        }
    }
}

/// # Safety
///
/// As for [`Vector::transpose`](super::Vector::transpose).
#[inline(always)]
pub(super) unsafe fn transpose(from: (*const u8, usize), to: (*mut u8, usize)) {
    for row in 0..8 {
        for column in 0..8 {
            // SAFETY: both elements lie in the caller's squares.
            unsafe {
                let element = from.0.add(column * from.1 + 4 * row);
                to.0.add(row * to.1 + 4 * column).copy_from_nonoverlapping(element, 4);
            }
        }
    }
}
