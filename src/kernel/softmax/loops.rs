//! Which loops a kernel runs over each batch.

use super::backward::{SumGradients, WriteGradient};
use super::batch::{Loop, each_step, fold};
use super::chunks::{from_table, to_table};
use super::forward::{
    FindMaximum, Logarithm, Reciprocal, SumExponentials, WriteLogSoftmax, WriteSoftmax,
};
use super::step::{Kind, MAXIMUM, SUM, Tensors};
use super::walk::Walk;
use super::{Extent, Function, Kept, Lanes};
use crate::kernel::uniform_type;
use crate::kernel::vector::{Maximum, Sum, Vector, with_storage, with_vector};

pub(super) struct Loops {
    /// Those that find the statistics.
    pub(super) measure: Vec<Loop>,
    pub(super) write: Option<Loop>,
}

impl Loops {
    pub(super) fn new(lanes: &Lanes, walk: &Walk) -> Self {
        let data_type = uniform_type(&lanes.operands[..lanes.function.mask_index()]);
        with_vector!(walk.set, V => with_storage!(V, data_type, T => match lanes.is_masked {
            false => Self::of_kind::<V, Tensors<T, false>>(lanes, walk),
            true => Self::of_kind::<V, Tensors<T, true>>(lanes, walk),
        }))
    }

    fn of_kind<V: Vector, K: Kind>(
        &Lanes { function, extent, kept, .. }: &Lanes,
        walk: &Walk,
    ) -> Self {
        let Function { is_log, is_backward, .. } = function;
        let (sum, finish, write): (Loop, Loop, Loop) = match (is_backward, is_log) {
            (false, false) => (
                each_step::<V, K, SumExponentials<true>>,
                fold::<V, Reciprocal, SUM>,
                each_step::<V, K, WriteSoftmax>,
            ),
            (false, true) => (
                each_step::<V, K, SumExponentials<false>>,
                fold::<V, Logarithm, SUM>,
                each_step::<V, K, WriteLogSoftmax>,
            ),
            (true, false) => (
                each_step::<V, K, SumGradients<false>>,
                fold::<V, Sum, SUM>,
                each_step::<V, K, WriteGradient<false>>,
            ),
            (true, true) => (
                each_step::<V, K, SumGradients<true>>,
                fold::<V, Sum, SUM>,
                each_step::<V, K, WriteGradient<true>>,
            ),
        };
        let (maximum, to_table): (&[Loop], Loop) = match is_backward {
            false => {
                (&[each_step::<V, K, FindMaximum>, fold::<V, Maximum, MAXIMUM>], to_table::<true>)
            }
            true => (&[], to_table::<false>),
        };
        let measure = match extent {
            Extent::Whole => [maximum, &[sum, finish]].concat(),
            Extent::Measure => [maximum, &[sum, fold::<V, Sum, SUM>, to_table]].concat(),
            Extent::Finish
                if function.has_buffer() && kept != Kept::InScratch && !walk.buffers_in_output =>
            {
                vec![from_table, sum, from_table]
            }
            Extent::Finish => vec![from_table as Loop],
        };
        Self { measure, write: (extent != Extent::Measure).then_some(write) }
    }
}
