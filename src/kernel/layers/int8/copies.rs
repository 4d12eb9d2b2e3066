//! Copies windows of x to the rows of a matrix, one tap at a time for all windows along a line.

use std::ops::Range;

use super::bytes::fill;
use super::windows::{OneWindow, Windows};
use crate::kernel::layers::row::{Row, Sheet};

/// Copies the first `channels` of each tap, and gives those outside the image the byte `padding`.
pub(super) fn copy_windows(
    windows: &Windows,
    channels: usize,
    x: Row<'_, false, u8>,
    range: Range<usize>,
    padding: u8,
    to: Sheet<'_, true, u8>,
) {
    let (width, tap_stride) = (&windows.axes[2], windows.tap_strides[2]);
    let step = width.stride * windows.channels;
    windows.for_each_run(range, |indices, first| {
        let to = to.narrow_rows(indices.start, indices.len());
        let meeting = |tap| windows.meeting(tap, first.position[2], to.rows());
        let start = meeting(0).start;
        let uncut = start..meeting(width.kernel - 1).end.max(start);
        let unpadded = if first.is_whole { uncut.clone() } else { 0..0 };
        for rows in
            [0..unpadded.start, unpadded.end..to.rows()].into_iter().filter(|it| !it.is_empty())
        {
            fill(to.narrow_rows(rows.start, rows.len()).flat(), padding);
        }
        let copy = |tap: usize, taps: usize, rows: Range<usize>| {
            let (to, len) = (to.narrow_rows(rows.start, rows.len()), taps * channels);
            let (start, column) = (tap * tap_stride + rows.start * step, tap * channels);
            copy_rows(windows, first, x, TapRun { start, step, column, channels, len }, to);
        };
        // Taps that lie end to end are copied as one, for the windows that have all of them.
        let joined = if tap_stride == channels && !uncut.is_empty() { uncut } else { 0..0 };
        if !joined.is_empty() {
            copy(0, width.kernel, joined.clone());
        }
        for tap in 0..if joined.len() < to.rows() { width.kernel } else { 0 } {
            let Range { start, end } = meeting(tap);
            for rows in [start..end.min(joined.start), start.max(joined.end)..end] {
                if !rows.is_empty() {
                    copy(tap, 1, rows);
                }
            }
        }
    });
}

/// Where one tap, or some that lie end to end, start in each line of taps, for neighbouring windows.
#[derive(Clone, Copy)]
struct TapRun {
    /// In x, after the line's first tap, and from one window to the next.
    start: usize,
    step: usize,
    /// In the matrix, after the line's first tap, and from one tap to the next.
    column: usize,
    channels: usize,
    len: usize,
}

/// A short run takes two moves that overlap, since a call of `memmove` would cost more than its product.
#[inline(always)]
fn copy_rows(
    windows: &Windows,
    first: &OneWindow,
    x: Row<'_, false, u8>,
    run: TapRun,
    to: Sheet<'_, true, u8>,
) {
    let copy = match run.len {
        2..4 => copy_lines::<2, true>,
        4..8 => copy_lines::<4, true>,
        8..16 => copy_lines::<8, true>,
        16 => copy_lines::<16, false>,
        17..=32 => copy_lines::<16, true>,
        33..=64 => copy_lines::<32, true>,
        _ => copy_lines::<0, false>,
    };
    copy(windows, first, x, run, to);
}

/// Copies the first `LEN` bytes of each run, and with `BOTH` also the last. A `LEN` of 0 stands for all.
#[inline(never)]
fn copy_lines<const LEN: usize, const BOTH: bool>(
    windows: &Windows,
    first: &OneWindow,
    x: Row<'_, false, u8>,
    TapRun { start, step, column, channels, len }: TapRun,
    to: Sheet<'_, true, u8>,
) {
    let piece = if LEN == 0 { len } else { LEN };
    assert!(piece <= len);
    windows.for_each_line(
        first,
        #[inline(always)]
        |tap, offset| {
            let from = x.rows_from(offset.wrapping_add(start), [to.rows(), len], step);
            let to = to.narrow_columns(tap * channels + column, len);
            for row in 0..to.rows() {
                let (from, to) = (from.row(row), to.row(row));
                to.narrow(0, piece).copy_from(from.narrow(0, piece));
                if BOTH {
                    to.narrow(len - piece, piece).copy_from(from.narrow(len - piece, piece));
                }
            }
        },
    );
}
