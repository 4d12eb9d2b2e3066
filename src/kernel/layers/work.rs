//! What a plan knows of a layer's kernel.
#![allow(unsafe_code)]

use super::slab::{Slab, SlabShape};
use crate::Result;
use crate::kernel::vector::WideVector;
use crate::kernel::vector::isa::finish_streaming;

/// Evaluates `$body` in a function that is compiled for this CPU's instruction set, with `$V` as its vector.
macro_rules! vectorised {
    ($V:ident => $body:expr) => {
        $crate::kernel::vector::with_vector!($V => <$V as $crate::kernel::vector::Vector>::enter(
            #[inline(always)]
            || $body,
        ))
    };
}

pub(super) use vectorised;

const MAX_OUTPUTS: usize = 4;
const MAX_INPUTS: usize = 6;

pub(super) type Targets<'a> = [Slab<'a, true>; MAX_OUTPUTS];
pub(super) type Sources<'a> = [Slab<'a>; MAX_INPUTS];

pub(super) trait TileKernel: Send + Sync + 'static {
    const NAME: &'static str;

    /// Computes one tile. It must be `#[inline(always)]`, and may fail only before the call's first write.
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()>;

    /// The bytes that it keeps on the heap.
    fn footprint(&self) -> usize {
        0
    }
}

trait AnyTileKernel: Send + Sync {
    fn run(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()>;
}

impl<K: TileKernel> AnyTileKernel for K {
    fn run(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        vectorised!(V => self.compute::<V>(outputs, inputs))
    }
}

/// Any of the kernels, as a plan holds it.
pub(crate) struct LayerKernel {
    kernel: Box<dyn AnyTileKernel>,
    pub(crate) name: &'static str,
    pub(crate) footprint: usize,
}

impl<K: TileKernel> From<K> for LayerKernel {
    fn from(kernel: K) -> Self {
        let footprint = size_of::<K>() + kernel.footprint();
        Self { kernel: Box::new(kernel), name: K::NAME, footprint }
    }
}

/// A kernel with the shapes of its operands.
pub(crate) struct TileWork {
    kernel: Box<dyn AnyTileKernel>,
    /// The outputs, then the inputs.
    shapes: Box<[SlabShape]>,
    outputs: usize,
}

impl TileWork {
    pub(crate) fn new(kernel: LayerKernel, shapes: Box<[SlabShape]>, outputs: usize) -> Self {
        assert!(outputs <= MAX_OUTPUTS && shapes.len() - outputs <= MAX_INPUTS);
        Self { kernel: kernel.kernel, shapes, outputs }
    }

    /// # Safety
    ///
    /// The address of each operand is as [`Slab::new`] wants it for that operand's shape.
    pub(crate) unsafe fn run(&self, address: &dyn Fn(usize) -> *mut u8) -> Result<()> {
        let absent = SlabShape::default();
        let operand = |index, end| match index < end {
            true => (address(index), &self.shapes[index]),
            false => (std::ptr::null_mut(), &absent),
        };
        let outputs = std::array::from_fn(|index| operand(index, self.outputs));
        let inputs = std::array::from_fn(|index| operand(self.outputs + index, self.shapes.len()));
        // SAFETY: the caller vouches for the operands, and an absent one has no elements.
        let (outputs, inputs) = unsafe {
            (
                outputs.map(|(start, shape)| Slab::new(start, shape)),
                inputs.map(|(start, shape)| Slab::new(start, shape)),
            )
        };
        let result = self.kernel.run(&outputs, &inputs);
        if self.shapes.iter().any(|shape| shape.streams) {
            finish_streaming();
        }
        result
    }
}
