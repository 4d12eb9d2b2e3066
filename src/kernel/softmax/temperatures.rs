//! A temperature for each lane.
#![allow(unsafe_code)]

use super::batch::Batch;
use super::pattern::Pattern;
use super::slots::TEMPERATURES;
use super::step::SCALES;
use crate::DataType;
use crate::kernel::vector::{F32, Fill, Port, Quad, Vector, four};

/// A [`BatchLoop`](super::batch::BatchLoop) that gives each element the reciprocal of its lane's whole temperature.
pub(super) unsafe fn find_scales<V: Vector>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        || {
            let (walk, fill) = (batch.walk, batch.fill_of(&batch.runs[0]));
            let operand = walk.operands[TEMPERATURES];
            let are_floats = operand.data_type == DataType::F32;
            let scale = V::from(batch.scale);
            for group in 0..batch.groups {
                let read = |lane| {
                    let from = batch.of_lane(TEMPERATURES, group, lane);
                    // SAFETY: every caller below names a lane that the group has.
                    unsafe {
                        if are_floats {
                            from.cast::<f32>().read()
                        } else {
                            operand.read(from) as f32
                        }
                    }
                };
                let scales = match walk.pattern {
                    Pattern::ROW => Quad([scale / V::from(read([0, 0])); 4]),
                    Pattern::Rows => Quad(four!(|row| V::from(
                        batch.scale / read([row * fill.count(row).min(1), 0])
                    ))),
                    Pattern::Columns if are_floats && operand.is_contiguous_along(2) => {
                        let from = batch.of_lane(TEMPERATURES, group, [0, 0]);
                        // SAFETY: the fill names the group's lanes, whose temperatures are neighbours.
                        let own = unsafe { Port::of_f32::<V>().load::<V, F32>(from, fill) };
                        Quad([scale; 4]) / fill.pad(own, 1.0)
                    }
                    _ => {
                        let mut own = Quad::<V>::from(1.0);
                        for (index, &lane) in walk.lanes_of_elements.iter().enumerate() {
                            if batch.has_element(index) {
                                own.as_mut_slice()[index] = read(lane);
                            }
                        }
                        Quad([scale; 4]) / own
                    }
                };
                // SAFETY: each group has its statistics.
                unsafe { batch.statistics_of(group).cast::<Quad<V>>().add(SCALES).write(scales) };
            }
        },
    );
}
