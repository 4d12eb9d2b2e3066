//! How a convolution of narrow groups lies in vectors, and how its work is cut so that it stays in the first cache.
//!
//! Each lane of a vector is a channel of y. A line of x is staged once, as words of two i16s, in which each lane has the
//! inputs of its own group. A word holds two channels, or if a group has only one, two taps along the line.

use std::ops::Range;

use super::MAX_EXACT_TERMS;
use super::pairs::{REACH, picking};
use super::windows::Windows;
use crate::kernel::layers::Room;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::vector::isa::bytes::byte_lanes;
use crate::kernel::vector::{Indices, LINE};
use crate::primitive::WindowAxis;

/// Wider groups run faster as products of matrices.
const MAX_CHANNELS: usize = 8;
const MAX_OUTPUTS: usize = 32;

/// The staged lines of an item should take this many bytes, and must not take more than the next.
const STAGED_SIZE: usize = 28 << 10;
const MAX_STAGED_SIZE: usize = 4 << 20;

/// A band's parts of x and y stay in the second cache while one chunk of channels follows another.
const BAND_SIZE: usize = 256 << 10;
/// Shorter bands and strips would spend too much on the inputs that they share with their neighbours.
const MIN_BAND: usize = 7;
const MIN_STRIP: usize = 14;

/// The channels of y that one vector takes.
pub(super) struct LaneVector {
    pub(super) outputs: Range<usize>,
    /// The first channel of x in their groups, and for each lane, the control that picks its own group's from there.
    pub(super) first_input: usize,
    pub(super) picks: Indices,
}

/// A staged line has a plane for each pair of channels, and for each remainder of a tap's position by the stride. So the
/// words of neighbouring windows are neighbours.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct WordPlane {
    pub(super) phase: usize,
    pub(super) channel: usize,
}

/// A word of one line of a window.
pub(super) struct LineWord {
    plane: usize,
    /// Its position in that plane, after that of the window.
    shift: usize,
    /// The terms of the line that it holds, which are one or two.
    pub(super) terms: Range<usize>,
}

pub(crate) struct GroupLayout {
    /// The windows over all axes but the last, with a line of x as their element.
    pub(super) lines: Windows,
    pub(super) width: WindowAxis,
    /// The lines of y in all images.
    pub(super) line_count: usize,
    /// The channels of x, and those of one group.
    pub(super) inputs: usize,
    pub(super) channels: usize,
    pub(super) vectors: Vec<LaneVector>,
    pub(super) planes: Vec<WordPlane>,
    pub(super) words: Vec<LineWord>,
    pub(super) cuts: Cuts,
    threads: usize,
}

/// An item is a band of y's lines, a chunk of the vectors and a strip along the lines.
#[derive(Clone, Copy, Default)]
pub(super) struct Cuts {
    pub(super) bands: usize,
    pub(super) chunk: usize,
    pub(super) strip: usize,
    /// The windows whose sums stay in registers, which are 7 or 8.
    pub(super) block: usize,
}

pub(super) struct GroupWorkspace<'a> {
    /// For each vector of a chunk, its staged lines, and its weights.
    pub(super) staged: Sheet<'a, true>,
    pub(super) weights: Sheet<'a, true>,
    pub(super) sums: Sheet<'a, true>,
    /// The line of x that each slot of the staged lines holds.
    pub(super) held: Row<'a, true, u64>,
    /// For each line of taps that meets x, where its slot and its weights start.
    pub(super) met: Sheet<'a, true, u32>,
    /// Where each word starts within a slot.
    pub(super) starts: Row<'a, true, u32>,
}

impl GroupLayout {
    /// Returns `None` unless the groups are narrow, and the windows of a usual size. Each group has `channels` of x, and
    /// `outputs` of y.
    pub(crate) fn new(
        axes: &[WindowAxis],
        images: usize,
        groups: usize,
        [channels, outputs]: [usize; 2],
        threads: usize,
    ) -> Option<Self> {
        let (&width, others) = axes.split_last()?;
        let lines = Windows::new(others, 1);
        let terms = lines.taps().saturating_mul(width.kernel).saturating_mul(channels);
        let is_narrow = groups > 1 && channels <= MAX_CHANNELS && outputs <= MAX_OUTPUTS;
        if !(is_narrow || channels * outputs == 1) || terms > MAX_EXACT_TERMS {
            return None;
        }
        let mut layout = Self {
            line_count: images * others.iter().map(WindowAxis::output).product::<usize>(),
            lines,
            width,
            inputs: groups * channels,
            channels,
            vectors: lane_vectors(groups, [channels, outputs]),
            planes: Vec::new(),
            words: Vec::new(),
            cuts: Cuts::default(),
            threads,
        };
        layout.list_words();
        let least = layout.position_size().saturating_mul(MIN_STRIP + 2 * layout.halo());
        (least <= MAX_STAGED_SIZE).then(|| Self { cuts: layout.cut(), ..layout })
    }

    fn list_words(&mut self) {
        let WindowAxis { kernel, stride, dilation, .. } = self.width;
        let (terms, mut first) = (kernel * self.channels, 0);
        while first < terms {
            let (tap, channel) = (first / self.channels, first % self.channels);
            let end =
                (first + 2).min(if self.channels == 1 { terms } else { (tap + 1) * self.channels });
            let wanted = WordPlane { phase: tap * dilation % stride, channel };
            let plane = self.planes.iter().position(|&it| it == wanted).unwrap_or_else(|| {
                self.planes.push(wanted);
                self.planes.len() - 1
            });
            self.words.push(LineWord { plane, shift: tap * dilation / stride, terms: first..end });
            first = end;
        }
    }

    fn cut(&self) -> Cuts {
        let (len, halo, size) = (self.width.output(), self.halo(), self.position_size());
        let block = if len.next_multiple_of(7) < len.next_multiple_of(8) { 7 } else { 8 };
        let (shortest, per_line) = (MIN_STRIP.max(halo).min(len), LINE / byte_lanes());
        let fitting = |strip: usize| (STAGED_SIZE / size / (strip + halo)).max(1);
        // A chunk takes a cache line of channels if it can, and more only if the strip is a whole line of y.
        let narrowest = fitting(shortest).min(per_line).min(self.vectors.len());
        let longest = (STAGED_SIZE / size / narrowest).saturating_sub(halo).max(shortest);
        let strip = len.div_ceil(len.div_ceil(longest)).next_multiple_of(block);
        let widest = narrowest.max(fitting(strip) / per_line * per_line);

        let most_bands = (self.line_count / MIN_BAND).max(1);
        let bands = {
            let line_size =
                len * self.outputs() + self.lines.axes[2].stride * self.width.input * self.inputs;
            self.line_count.saturating_mul(line_size).div_ceil(BAND_SIZE)
        };
        let bands = bands.next_multiple_of(self.threads).min(most_bands);
        let bands = if bands > self.threads { bands - bands % self.threads } else { bands };
        let sharing = if bands >= self.threads { 1 } else { self.threads.div_ceil(bands) };
        let chunks = self.vectors.len().div_ceil(widest).next_multiple_of(sharing);
        let chunk = self.vectors.len().div_ceil(chunks);
        let chunk = if chunk > per_line {
            chunk.next_multiple_of(per_line)
        } else {
            chunk.next_power_of_two()
        };
        Cuts { bands, chunk: chunk.min(widest), strip, block }
    }

    pub(super) fn outputs(&self) -> usize {
        self.vectors[self.vectors.len() - 1].outputs.end
    }

    /// The positions that a plane has after those of a strip's windows.
    pub(super) fn halo(&self) -> usize {
        self.words[self.words.len() - 1].shift
    }

    /// The lines that are staged at once. Each line of a window has its own slot.
    fn slots(&self) -> usize {
        let [_, depth, height] = &self.lines.axes;
        depth.kernel.saturating_mul(height.span())
    }

    /// The slot for a line of x, which a window meets at this line of its taps.
    #[inline(always)]
    pub(super) fn slot(&self, tap: usize, line: usize) -> usize {
        let height = &self.lines.axes[2];
        let plane = if tap < height.kernel { 0 } else { tap / height.kernel };
        plane * height.span() + line % height.span()
    }

    /// The bytes that one position takes in all staged lines of one vector.
    fn position_size(&self) -> usize {
        self.slots().saturating_mul(self.planes.len() * byte_lanes() * size_of::<f32>())
    }

    /// The elements in a staged plane.
    pub(super) fn plane_len(&self) -> usize {
        (self.cuts.strip + self.halo()) * byte_lanes()
    }

    pub(super) fn workspace<'a>(&self, room: &mut Room<'a>) -> GroupWorkspace<'a> {
        let (Cuts { chunk, strip, .. }, lanes) = (self.cuts, byte_lanes());
        let workspace = GroupWorkspace {
            staged: room.sheet(chunk, self.slots() * self.planes.len() * self.plane_len()),
            weights: room.sheet(chunk, self.lines.taps() * self.words.len() * lanes),
            sums: room.sheet(strip, chunk * lanes),
            held: room.row(self.slots()),
            met: room.sheet(self.lines.taps(), 2),
            starts: room.row(self.words.len()),
        };
        for (index, word) in (0..workspace.starts.len()).zip(&self.words) {
            workspace
                .starts
                .set(index, (word.plane * self.plane_len() + word.shift * lanes) as u32);
        }
        workspace
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// The bytes that each thread needs.
    pub(crate) fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.workspace(room))
    }
}

/// Cuts the channels of y into vectors. One ends early where the next group's inputs lie beyond a vector's reach.
fn lane_vectors(groups: usize, [channels, outputs]: [usize; 2]) -> Vec<LaneVector> {
    let (lanes, mut vectors, mut start) = (byte_lanes(), Vec::new(), 0);
    let group_start = |output: usize| output / outputs * channels;
    while start < groups * outputs {
        let (first_input, mut picks) = (group_start(start), Indices::default());
        let within = (start..(groups * outputs).min(start + lanes))
            .map(|output| group_start(output) - first_input)
            .take_while(|&offset| offset + usize::from(channels > 1) < REACH);
        let mut end = start;
        for offset in within {
            picks[end - start] = picking(offset, channels > 1);
            end += 1;
        }
        vectors.push(LaneVector { outputs: start..end, first_input, picks });
        start = end;
    }
    vectors
}
