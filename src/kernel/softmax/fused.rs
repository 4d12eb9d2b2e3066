//! A loop that takes each group through all its passes before the next, with its statistics in registers.
//!
//! The loop serves groups of one step, whose passes would be mostly set-up, and gradients. Gradients wait on
//! memory, and whole passes over a batch would start and stop their streams.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::batch::{Batch, Sweep, Sweeps, visit_steps, with_fill};
use super::forward::FindMaximum;
use super::pattern::Pattern;
use super::slots::{BUFFER, Cursors, DY, INPUT, OUTPUT, Offsets, advanced, moved};
use super::step::{MAXIMUM, Plain, SCALES, SUM, Settings, Specialisation};
use super::walk::Run;
use crate::kernel::vector::{Fill, Maximum, Partial, Quad, Vector};

/// The longest row of [`one_short_row`].
pub(super) const SHORT_ROW: usize = 16;

/// A [`BatchLoop`](super::batch::BatchLoop) for a walk that is [`Fusable`](super::strategy::Schedule::Fusable).
pub(super) unsafe fn all_passes<V: Vector, K: Specialisation, P: Sweeps>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        || {
            let (walk, mut origin, group_stride) = (batch.walk, batch.origin, *batch.group_stride);
            let settings = Settings {
                buffers_in_output: false,
                has_temperatures: !K::IS_PLAIN && walk.settings.has_temperatures,
                ..batch.settings()
            };
            let (body, tail) = match batch.runs {
                [body @ .., tail] if tail.fill != batch.runs[0].fill => (body, Some(*tail)),
                body => (body, None),
            };
            let is_in_place = origin[OUTPUT] == origin[INPUT] || origin[OUTPUT] == origin[DY];
            let overlap =
                walk.overlapping_tail.as_ref().filter(|_| !is_in_place && !P::HAS_MAXIMUM);
            let aligned =
                overlap.and_then(|_| walk.overlapping_runs(&origin, group_stride[OUTPUT]));
            let has_short_tail = const { K::IS_PLAIN && !P::HAS_MAXIMUM }
                && tail.is_some_and(|tail| tail.fill == first_vector::<V>(tail.fill));
            let group = Group {
                settings,
                has_short_tail,
                pattern: walk.pattern,
                stride: walk.step_stride,
                body,
                tail,
                written: aligned.as_ref().map_or(body, |runs| runs),
                overlap: overlap
                    .filter(|_| (tail.is_some() && !has_short_tail) || aligned.is_some()),
            };
            with_fill!(V, batch.fill_of(&batch.runs[0]), |fill| for index in 0..batch.groups {
                // SAFETY: these are the walk's own runs, in a group of the batch. With temperatures,
                // the loop before this one has found the scales.
                unsafe { group.visit::<V, K, P>(origin, fill, batch.statistics_of(index).cast()) };
                origin = advanced(origin, &group_stride);
            });
        },
    );
}

/// A [`BatchLoop`](super::batch::BatchLoop) for one plain row of up to [`SHORT_ROW`], as the last layer of a
/// classifier has. All its time is latency, to which a loop's set-up and the empty vectors would add.
pub(super) unsafe fn one_short_row<V: Vector, P: Sweeps>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        || {
            let fill = batch.runs[0].fill.and(Partial::packed(SHORT_ROW, V::WIDTH));
            let group = Group {
                settings: Settings::of_f32::<V>(),
                pattern: Pattern::ROW,
                stride: [0; _],
                body: &[Run::FIRST_STEP],
                tail: None,
                has_short_tail: false,
                written: &[Run::FIRST_STEP],
                overlap: None,
            };
            // SAFETY: the row is one step of contiguous f32.
            unsafe { group.visit::<V, Plain, P>(batch.origin, fill, std::ptr::null()) };
        },
    );
}

/// The elements of a quad's first vector. The compiler sees that the others are empty, and drops their work.
#[inline(always)]
fn first_vector<V: Vector>(fill: Partial) -> Partial {
    fill.and(Partial::packed(V::WIDTH, V::WIDTH))
}

/// What each group is made of.
struct Group<'a> {
    settings: Settings,
    pattern: Pattern,
    stride: Offsets,
    /// The runs of whole steps. Blocks can make them more than one.
    body: &'a [Run],
    /// The partial step that ends the lane.
    tail: Option<Run>,
    /// Whether the tail fits one vector, as in rows of 197. Its three empty vectors are then left out.
    has_short_tail: bool,
    /// What the last pass takes in the place of the body.
    written: &'a [Run],
    /// The start of a whole step that may be written in the tail's place.
    overlap: Option<&'a Offsets>,
}

impl Group<'_> {
    /// # Safety
    ///
    /// The runs name the steps of a group at `origin`, and `fill` is that of the first. If the passes
    /// have a buffer, there is one step. With temperatures, `found` leads to statistics that have the scales.
    #[inline(always)]
    unsafe fn visit<V: Vector, K: Specialisation, P: Sweeps>(
        &self,
        mut origin: Cursors,
        fill: impl Fill,
        found: *const Quad<V>,
    ) {
        let (mut statistics, mut buffer) =
            ([MaybeUninit::uninit(); _], MaybeUninit::<Quad<V>>::uninit());
        origin[BUFFER] = buffer.as_mut_ptr().cast();
        let (body, written, tail) = match P::HAS_MAXIMUM {
            true => (&[Run::FIRST_STEP][..], &[Run::FIRST_STEP][..], None),
            false => (self.body, self.written, self.tail),
        };
        let Self { settings, stride, .. } = self;
        macro_rules! visit {
            ($pass:ty, $body:expr, $overlap:expr) => {{
                let (mut so_far, mut tail, mut overlap) =
                    (<$pass>::RESULT.initial(), tail, $overlap);
                let (mut at, mut count, mut later) = (origin, $body[0].count, $body[1..].iter());
                loop {
                    let steps = (&mut at, stride, count);
                    so_far = visit_steps::<V, K, $pass>(settings, steps, fill, &statistics, so_far);
                    if let Some(run) = later.next() {
                        (at, count) = (moved(origin, &run.start, 1), run.count);
                    } else if let Some(start) = Option::take(&mut overlap) {
                        (at, count, tail) = (moved(origin, start, 1), 1, None);
                    } else {
                        break;
                    }
                }
                if let Some(tail) = tail {
                    let steps = (&mut moved(origin, &tail.start, 1), stride, 1);
                    so_far = if const { K::IS_PLAIN && !P::HAS_MAXIMUM } && self.has_short_tail {
                        let fill = first_vector::<V>(tail.fill);
                        visit_steps::<V, K, $pass>(settings, steps, fill, &statistics, so_far)
                    } else {
                        visit_steps::<V, K, $pass>(settings, steps, tail.fill, &statistics, so_far)
                    };
                }
                so_far
            }};
        }
        // SAFETY: the caller vouches for the steps, and each pass follows those that it needs.
        unsafe {
            if const { P::HAS_MAXIMUM } {
                let maxima = visit!(FindMaximum, body, None);
                statistics[MAXIMUM].write(self.pattern.fold::<V, Maximum>(maxima));
            }
            let sums = visit!(P::Sum, body, None);
            statistics[SUM].write(self.pattern.fold::<V, P::Statistic>(sums));
            if settings.has_temperatures {
                statistics[SCALES].write(found.add(SCALES).read());
            }
            visit!(P::Write, written, self.overlap.filter(|_| !P::HAS_MAXIMUM));
        }
    }
}
