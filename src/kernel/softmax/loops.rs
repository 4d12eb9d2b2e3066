//! Which loops a kernel runs over each batch.

use smallvec::SmallVec;

use super::backward::Gradient;
use super::batch::{BatchLoop, Sweeps, each_step, fold};
use super::chunks::{from_table, to_table};
use super::forward::{FindMaximum, LogNormalise, Normalise};
use super::fused::{SHORT_ROW, all_passes, one_short_row};
use super::pattern::Pattern;
use super::prefix;
use super::step::{MAXIMUM, Plain, SUM, Specialisation, Typed};
use super::strategy::Schedule;
use super::temperatures::find_scales;
use super::walk::Walk;
use super::{Chunking, Function, Kept, Lanes};
use crate::kernel::uniform_type;
use crate::kernel::vector::{Addition, Maximum, Vector, specialises, with_storage, with_vector};

pub(super) struct Loops {
    /// The loops that find the statistics.
    pub(super) measure: SmallVec<[BatchLoop; 6]>,
    pub(super) write: Option<BatchLoop>,
}

impl Loops {
    pub(super) fn new(lanes: &Lanes, walk: &Walk) -> Self {
        with_vector!(walk.set, V => match lanes.function {
            Function { is_backward: false, is_log: false, .. } => Self::of_function::<V, Normalise>(lanes, walk),
            Function { is_backward: false, is_log: true, .. } => Self::of_function::<V, LogNormalise>(lanes, walk),
            Function { is_log: false, .. } => Self::of_function::<V, Gradient<false>>(lanes, walk),
            Function { is_log: true, .. } => Self::of_function::<V, Gradient<true>>(lanes, walk),
        })
    }

    fn only(all_passes: BatchLoop) -> Self {
        Self { measure: SmallVec::new(), write: Some(all_passes) }
    }

    fn of_function<V: Vector, P: Sweeps>(lanes: &Lanes, walk: &Walk) -> Self {
        if const { specialises::<V>() } && walk.is_plain {
            let is_one_row = walk.pattern == Pattern::ROW && lanes.dims[0] == 1;
            if is_one_row && walk.len <= SHORT_ROW && lanes.are_read_whole() {
                return Self::only(one_short_row::<V, P>);
            }
            return Self::specialised::<V, Plain, P>(lanes, walk);
        }
        let data_type = uniform_type(&lanes.operands[..lanes.function.mask_index()]);
        with_storage!(V, data_type, T => match lanes.is_masked {
            false => Self::specialised::<V, Typed<T, false>, P>(lanes, walk),
            true => Self::specialised::<V, Typed<T, true>, P>(lanes, walk),
        })
    }

    fn specialised<V: Vector, K: Specialisation, P: Sweeps>(lanes: &Lanes, walk: &Walk) -> Self {
        let scales = lanes.function.has_temperatures.then_some(find_scales::<V> as BatchLoop);
        let is_fusable = walk.schedule == Schedule::Fusable;
        if const { specialises::<V>() && (K::IS_PLAIN || !P::HAS_MAXIMUM) } && is_fusable {
            return Self {
                measure: scales.into_iter().collect(),
                ..Self::only(all_passes::<V, K, P>)
            };
        }
        let sum: BatchLoop = each_step::<V, K, P::Sum>;
        let (maximum, to_table): (&[BatchLoop], BatchLoop) = match P::HAS_MAXIMUM {
            true => {
                (&[each_step::<V, K, FindMaximum>, fold::<V, Maximum, MAXIMUM>], to_table::<true>)
            }
            false => (&[], to_table::<false>),
        };
        let has_lost_buffer = lanes.function.has_buffer()
            && lanes.kept != Kept::InScratch
            && !walk.settings.buffers_in_output;
        let (first, rest): (&[BatchLoop], &[BatchLoop]) = match lanes.chunking {
            _ if lanes.has_limits => (&prefix::loops::<V, K>(), &[]),
            Chunking::Whole => (maximum, &[sum, fold::<V, P::Statistic, SUM>]),
            Chunking::Measure => (maximum, &[sum, fold::<V, Addition, SUM>, to_table]),
            Chunking::Finish if has_lost_buffer => (&[from_table], &[sum, from_table]),
            Chunking::Finish => (&[from_table], &[]),
        };
        let measure = scales.iter().chain(first).chain(rest).copied().collect();
        let write: BatchLoop = each_step::<V, K, P::Write>;
        Self { measure, write: (lanes.chunking != Chunking::Measure).then_some(write) }
    }
}
