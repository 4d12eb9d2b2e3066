//! A tensor, or a part of one, as a plan sees it: a position in memory that is not known yet.

use std::iter::zip;

use smallvec::smallvec;

use crate::DataType;
use crate::kernel::Strided;
use crate::tensor::{MAX_BLOCK_SIZE, Spec};

/// A list that is usually short, and then allocates nothing. A model that decodes meets a new shape, and so
/// plans, on every call, and allocations would take most of that time.
pub(crate) type Few<T, const N: usize = 4> = smallvec::SmallVec<[T; N]>;

/// A quantised product has a scale for each of four tensors, and a cross-entropy as many numbers.
const SCALAR_COUNT: usize = 4;

/// Numbers that come with each call, so that a new value needs no new plan. Steps take them as operands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scalars(pub(super) [u64; SCALAR_COUNT]);

impl Scalars {
    /// Sets a scalar to the bits of a number. A step can read a narrower number at the same address, because
    /// all targets are little-endian.
    #[inline]
    pub(crate) fn with(mut self, index: usize, bits: impl Into<u64>) -> Self {
        self.0[index] = bits.into();
        self
    }

    pub(crate) fn bits(&self, index: usize) -> u64 {
        self.0[index]
    }
}

/// What one run of a program takes.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    pub(crate) scratch_size: usize,
    pub(crate) threads: usize,
}

/// The memory that a place lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Input(usize),
    Output(usize),
    /// Scratch that outlives a phase. Each thread's share lies `part_stride` bytes after the last.
    Shared {
        part_stride: usize,
    },
    /// Scratch of one thread, for one tile.
    Local,
    /// The call's [`Scalars`].
    Scalars,
    /// Zeros of any type, as many as the largest block has elements.
    Zero,
    /// No memory: the address itself counts positions.
    Counter,
}

/// Position `i` of a blocked axis lies at `(phase + i) / size * stride + (phase + i) % size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blocking {
    pub(crate) axis: usize,
    pub(crate) size: usize,
    pub(crate) phase: usize,
}

#[derive(Debug)]
pub(crate) struct Place {
    pub(crate) base: Base,
    /// The bytes from the start of the base to the first element.
    pub(super) offset: usize,
    /// The offset at which the whole tensor ends. No step may reach past it.
    pub(super) limit: usize,
    pub(crate) data_type: DataType,
    pub(crate) accumulate: bool,
    /// Whether the call is too large for the caches of its cores, so that prefetching pays.
    pub(crate) is_far: bool,
    /// Whether stores bypass the cache, as they do for a large output that is written once.
    pub(crate) streams: bool,
    /// The stride of each dim of the nest, in elements.
    pub(crate) strides: Few<usize>,
    pub(crate) blocking: Option<Blocking>,
    /// The stride of each loop of the nest, in bytes.
    pub(super) loop_strides: Few<usize>,
}

/// Written by hand, because the derived `clone` copies the strides one at a time, and that slows planning.
impl Clone for Place {
    #[inline]
    fn clone(&self) -> Self {
        let (strides, loop_strides) =
            (Few::from_slice(&self.strides), Few::from_slice(&self.loop_strides));
        Self { strides, loop_strides, ..*self }
    }
}

impl Place {
    pub(super) fn of_tensor(base: Base, spec: &Spec) -> Self {
        let layout = &spec.layout;
        let (span, mut strides) = (layout.span(), Few::from_slice(layout.strides()));
        // An axis that takes no step may have any stride, so that becomes 0 before it is multiplied or
        // compared.
        for (axis, stride) in strides.iter_mut().enumerate() {
            *stride *= usize::from(layout.steps(axis) > 1 && span > 0);
        }
        Self {
            limit: span * spec.data_type.size(),
            strides,
            blocking: layout.block().map(|block| Blocking {
                axis: block.axis(),
                size: block.size(),
                phase: 0,
            }),
            ..Self::single(base, spec.data_type, 0)
        }
    }

    /// One element, broadcast over `rank` dims.
    pub(crate) fn single(base: Base, data_type: DataType, rank: usize) -> Self {
        Self {
            base,
            offset: 0,
            limit: data_type.size(),
            data_type,
            accumulate: false,
            is_far: false,
            streams: false,
            strides: smallvec![0; rank],
            blocking: None,
            loop_strides: Few::new(),
        }
    }

    /// One of the call's scalars.
    pub(crate) fn scalar(index: usize, data_type: DataType, rank: usize) -> Self {
        let (offset, limit) = (index * size_of::<u64>(), SCALAR_COUNT * size_of::<u64>());
        Self { offset, limit, ..Self::single(Base::Scalars, data_type, rank) }
    }

    /// Zeros for the padding of a block along `axis`. They form rows, which are quick to copy.
    pub(super) fn padding(data_type: DataType, rank: usize, axis: usize) -> Self {
        let limit = MAX_BLOCK_SIZE * data_type.size();
        let mut zeros = Self { limit, ..Self::single(Base::Zero, data_type, rank) };
        zeros.strides[axis] = 1;
        zeros
    }

    /// A place whose address is the position along `axis`.
    pub(crate) fn counter(rank: usize, axis: usize) -> Self {
        let mut counter =
            Self { limit: usize::MAX, ..Self::single(Base::Counter, DataType::U8, rank) };
        counter.strides[axis] = 1;
        counter
    }

    /// A row-major place at `offset`.
    pub(super) fn dense(base: Base, offset: usize, data_type: DataType, dims: &[usize]) -> Self {
        let size = dims.iter().product::<usize>().saturating_mul(data_type.size());
        let (limit, strides) = (offset.saturating_add(size), dense_strides(dims));
        Self { offset, limit, strides, ..Self::single(base, data_type, 0) }
    }

    pub(crate) fn accumulating(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// Adds a dim along which the place does not move.
    pub(crate) fn with_new_axis(mut self, axis: usize) -> Self {
        self.strides.insert(axis, 0);
        if let Some(blocking) = self.blocking.as_mut().filter(|blocking| blocking.axis >= axis) {
            blocking.axis += 1;
        }
        self
    }

    /// Repeats the place along its dims of length 1. Their strides are 0 already, so only a block along one of
    /// them must go.
    pub(crate) fn broadcast(mut self, own_dims: &[usize]) -> Self {
        self.blocking.take_if(|blocking| own_dims[blocking.axis] == 1);
        self
    }

    /// Moves the origin `start` positions along an axis.
    pub(crate) fn starting_at(mut self, axis: usize, start: usize) -> Self {
        let steps = match self.blocking.as_mut().filter(|blocking| blocking.axis == axis) {
            Some(Blocking { size, phase, .. }) => {
                let position = *phase + start;
                *phase = position % *size;
                position / *size
            }
            None => start,
        };
        self.offset += steps * self.strides[axis] * self.data_type.size();
        self
    }

    pub(crate) fn block_size(&self, axis: usize) -> usize {
        self.blocking.filter(|blocking| blocking.axis == axis).map_or(1, |blocking| blocking.size)
    }

    /// The stride between positions that are `period` apart. The period must be a whole number of blocks.
    pub(super) fn stride_over(&self, axis: usize, period: usize) -> usize {
        period / self.block_size(axis) * self.strides[axis]
    }

    /// Makes a blocked axis plain, for a nest that stays within one block of it.
    pub(super) fn enter_block(&mut self, axis: usize) {
        if let Some(blocking) = self.blocking.take_if(|blocking| blocking.axis == axis) {
            self.offset += blocking.phase * self.data_type.size();
            self.strides[axis] = 1;
        }
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub(crate) fn is_contiguous_along(&self, axis: usize, dims: &[usize]) -> bool {
        self.blocking.is_none() && (dims[axis] == 1 || self.strides[axis] == 1)
    }

    /// How many elements lie in row-major order, counting from the last dim.
    pub(crate) fn dense_run(&self, dims: &[usize]) -> usize {
        let mut run = 1;
        for (&dim, &stride) in zip(dims, &self.strides).rev() {
            if self.blocking.is_some() || (dim > 1 && stride != run) {
                break;
            }
            run *= dim;
        }
        run
    }

    pub(crate) fn is_dense(&self, dims: &[usize]) -> bool {
        self.blocking.is_none() && self.dense_run(dims) == dims.iter().product::<usize>()
    }

    /// Whether a primitive can take this place as it is.
    pub(crate) fn suits_onednn(&self, dims: &[usize]) -> bool {
        self.data_type == DataType::F32 && !self.accumulate && self.is_dense(dims)
    }

    /// The bytes from the origin to the end of the last element.
    pub(super) fn span(&self, dims: &[usize]) -> usize {
        let last = |(axis, (&dim, &stride)): (usize, (&usize, &usize))| match self.blocking {
            Some(Blocking { axis: blocked, size, phase }) if blocked == axis => {
                (phase + dim - 1) / size * stride + (phase + dim - 1) % size
            }
            _ => (dim - 1) * stride,
        };
        (zip(dims, &self.strides).enumerate().map(last).sum::<usize>() + 1) * self.data_type.size()
    }

    /// The place as a kernel over `N` dims walks it.
    pub(crate) fn operand<const N: usize>(&self) -> Strided<N> {
        assert_eq!(self.strides.len(), N);
        assert!(
            self.blocking
                .is_none_or(|blocking| N == 3 && blocking.axis == 1 && blocking.phase == 0)
        );
        self.walked_by(std::array::from_fn(|axis| self.strides[axis] * self.data_type.size()))
    }

    pub(crate) fn walked_by<const N: usize>(&self, strides: [usize; N]) -> Strided<N> {
        Strided {
            data_type: self.data_type,
            accumulate: self.accumulate,
            is_far: self.is_far,
            streams: self.streams && !self.accumulate,
            strides,
            block: self.block_size(1),
        }
    }
}

/// Row-major strides, but 0 for an axis that takes no step.
pub(super) fn dense_strides(dims: &[usize]) -> Few<usize> {
    let stride = |axis: usize| if dims[axis] > 1 { dims[axis + 1..].iter().product() } else { 0 };
    (0..dims.len()).map(stride).collect()
}
