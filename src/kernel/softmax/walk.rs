//! How lanes map onto quads, so that vectors stay full whatever the shape.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8};

use crate::kernel::Operand;
use crate::kernel::vector::{Fill, Port, QUAD, Quad, WIDTH, permute, quad};

/// From this length on, one row fills the pipeline alone.
const LONG_ROW: usize = 256;

/// What the 32 elements of a quad are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pattern {
    /// One position of 32 neighbouring lanes.
    Columns,
    /// Several positions of `lanes` interleaved lanes. With one lane, a piece of a row.
    Interleaved { lanes: usize },
    /// Eight positions of each of four rows.
    Rows,
    /// Whole rows of `len` elements, two or more to a vector.
    TinyRows { len: usize },
}

/// The way of one operand through a tile, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Track {
    pub(super) port: Port,
    pub(super) outer: usize,
    pub(super) inner: usize,
    /// From one step to the next, or one block to the next if a block takes several steps.
    stride: usize,
    log2_steps_per_block: u32,
    element_size: usize,
    /// From one group to the next.
    pub(super) ahead: usize,
}

impl Track {
    #[inline(always)]
    pub(super) fn offset(&self, step: usize, skew: usize) -> usize {
        let block = step >> self.log2_steps_per_block;
        block * self.stride
            + ((step - (block << self.log2_steps_per_block)) * WIDTH + skew) * self.element_size
    }
}

/// Where a group of lanes starts, and which elements its quads have.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) outer: usize,
    pub(super) inner: usize,
    pub(super) fill: Fill,
    pub(super) last_fill: Fill,
}

pub(super) struct Walk {
    pub(super) pattern: Pattern,
    dims: [usize; 3],
    /// The quads of a group.
    pub(super) steps: usize,
    rows_per_group: usize,
    fill: Fill,
    last_fill: Fill,
    /// For tiny rows: each element's next neighbour in its row, cyclically.
    rotation: [i32; WIDTH],
    pub(super) tracks: [Track; 4],
}

impl Walk {
    pub(super) fn new(dims: [usize; 3], tensors: &[Operand<3>]) -> Self {
        let [_, len, inner] = dims;
        let pattern = Self::choose(dims, tensors);
        let (positions_per_step, rows_per_group) = match pattern {
            Pattern::Columns => (1, 1),
            Pattern::Interleaved { lanes } => (QUAD / lanes, 1),
            Pattern::Rows => (WIDTH, 4),
            Pattern::TinyRows { len } => (len, 4 * (WIDTH / len)),
        };
        let steps = len.div_ceil(positions_per_step);
        let fill = |positions: usize| match pattern {
            Pattern::Columns | Pattern::TinyRows { .. } => Fill::FULL,
            Pattern::Interleaved { lanes } => Fill::contiguous(positions * lanes),
            Pattern::Rows => Fill::packed(4 * positions, positions),
        };
        // Only a long row fills whole cache lines one after another.
        let is_long_row = pattern == Pattern::Interleaved { lanes: 1 } && len >= LONG_ROW;
        let track = |operand: &Operand<3>| {
            let ([outer_stride, lane_stride, inner_stride], size) =
                (operand.strides, operand.data_type.size());
            let pitch = match pattern {
                Pattern::Columns | Pattern::Interleaved { .. } => WIDTH * size,
                Pattern::Rows | Pattern::TinyRows { .. } => rows_per_group / 4 * outer_stride,
            };
            Track {
                port: Port::new(
                    &Operand {
                        streams: operand.streams && is_long_row,
                        ..*operand
                    },
                    pitch,
                ),
                outer: outer_stride,
                inner: inner_stride,
                stride: if operand.block > 1 {
                    lane_stride
                } else {
                    positions_per_step * lane_stride
                },
                log2_steps_per_block: operand.block.div_ceil(WIDTH).ilog2(),
                element_size: size,
                ahead: if inner > QUAD {
                    QUAD * size
                } else {
                    rows_per_group * outer_stride
                },
            }
        };
        Self {
            pattern,
            dims,
            steps,
            rows_per_group,
            fill: fill(positions_per_step),
            last_fill: fill(len - (steps - 1) * positions_per_step),
            rotation: std::array::from_fn(|i| (i / len * len + (i + 1) % len) as i32),
            tracks: std::array::from_fn(|index| track(tensors.get(index).unwrap_or(&tensors[0]))),
        }
    }

    fn choose([outer, len, inner]: [usize; 3], tensors: &[Operand<3>]) -> Pattern {
        let all_step_by = |axis: usize, elements: usize| {
            let steps_by =
                |operand: &Operand<3>| operand.strides[axis] == elements * operand.data_type.size();
            tensors
                .iter()
                .all(|operand| operand.block == 1 && steps_by(operand))
        };
        match inner {
            1 if len <= WIDTH / 2 && all_step_by(0, len) => Pattern::TinyRows { len },
            1 if (len >= LONG_ROW || outer == 1) && all_step_by(1, 1) => {
                Pattern::Interleaved { lanes: 1 }
            }
            1 => Pattern::Rows,
            _ if inner <= QUAD / 2 && all_step_by(1, inner) => {
                Pattern::Interleaved { lanes: inner }
            }
            _ => Pattern::Columns,
        }
    }

    #[inline(always)]
    pub(super) fn for_each_group(&self, mut visit: impl FnMut(Position)) {
        let [rows, _, columns] = self.dims;
        let mut outer = 0;
        while outer < rows {
            let mut inner = 0;
            while inner < columns {
                let present = match self.pattern {
                    Pattern::Columns => Fill::contiguous(columns - inner),
                    Pattern::Interleaved { .. } => Fill::FULL,
                    Pattern::Rows => Fill::contiguous((rows - outer) * WIDTH),
                    Pattern::TinyRows { len } => {
                        Fill::packed((rows - outer) * len, self.rows_per_group / 4 * len)
                    }
                };
                let (fill, last_fill) = match present {
                    Fill::FULL => (self.fill, self.last_fill),
                    _ => (self.fill.and(present), self.last_fill.and(present)),
                };
                visit(Position {
                    outer,
                    inner,
                    fill,
                    last_fill,
                });
                inner += QUAD;
            }
            outer += self.rows_per_group;
        }
    }

    pub(super) fn lane_len(&self) -> usize {
        self.dims[1]
    }

    /// The outer and inner index, within its group, of the lane that an element belongs to.
    pub(super) fn lane_of(&self, vector: usize, element: usize) -> (usize, usize) {
        match self.pattern {
            Pattern::Columns => (0, vector * WIDTH + element),
            Pattern::Interleaved { lanes } => (0, (vector * WIDTH + element) % lanes),
            Pattern::Rows => (vector, 0),
            Pattern::TinyRows { len } => (vector * (WIDTH / len) + element / len, 0),
        }
    }

    /// Gives each element the reduction over all the elements of its lane.
    #[inline(always)]
    pub(super) fn fold<S: Simd>(
        &self,
        simd: S,
        q: Quad<S>,
        op: impl Fn(f32x8<S>, f32x8<S>) -> f32x8<S>,
    ) -> Quad<S> {
        macro_rules! with_element_at_distance {
            ($value:expr, $distance:literal) => {{
                let (value, indices) = (
                    $value,
                    i32x8::simd_from(simd, [0, 1, 2, 3, 4, 5, 6, 7]) ^ $distance,
                );
                op(value, permute(simd, value, indices))
            }};
        }
        match self.pattern {
            Pattern::Columns => q,
            Pattern::Rows => quad!(|i| {
                with_element_at_distance!(
                    with_element_at_distance!(with_element_at_distance!(q[i], 4), 2),
                    1
                )
            }),
            Pattern::Interleaved { lanes: 16 } => quad!(|i| op(q[i % 2], q[i % 2 + 2])),
            Pattern::Interleaved { lanes } if lanes.is_power_of_two() => {
                let mut folded = op(op(q[0], q[1]), op(q[2], q[3]));
                if lanes <= 4 {
                    folded = with_element_at_distance!(folded, 4);
                }
                if lanes <= 2 {
                    folded = with_element_at_distance!(folded, 2);
                }
                if lanes == 1 {
                    folded = with_element_at_distance!(folded, 1);
                }
                [folded; 4]
            }
            Pattern::Interleaved { lanes } => {
                // Two copies end to end, so that a load from the middle is a rotation.
                let width = QUAD / lanes * lanes;
                let mut ring = [0.0; 2 * QUAD];
                for start in [0, width] {
                    quad!(|i| q[i].store_slice(&mut ring[start + i * WIDTH..][..WIDTH]));
                }
                let mut folded = q;
                for start in (lanes..width).step_by(lanes) {
                    folded = quad!(|i| op(
                        folded[i],
                        f32x8::from_slice(simd, &ring[start + i * WIDTH..][..WIDTH])
                    ));
                }
                folded
            }
            Pattern::TinyRows { len } => {
                let (mut folded, mut rotated) = (q, q);
                for _ in 1..len {
                    rotated = quad!(|i| permute(simd, rotated[i], self.rotation.simd_into(simd)));
                    folded = quad!(|i| op(folded[i], rotated[i]));
                }
                folded
            }
        }
    }
}
