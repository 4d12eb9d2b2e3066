pub mod case;
pub mod guarded;
pub mod reference;
pub mod tensor;

use onednn::primitive::{Engine, MemoryDesc, Operation, Primitive, PrimitiveDesc, Stream};
use onednn::{DataType, Result};

pub fn typed(dims: &[usize], data_type: DataType, tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, data_type, tag.parse().unwrap()).unwrap()
}

pub fn tagged(dims: &[usize], tag: &str) -> MemoryDesc {
    typed(dims, DataType::F32, tag)
}

pub fn row_major(dims: &[usize]) -> MemoryDesc {
    tagged(dims, &"abcdefghijkl"[..dims.len()])
}

pub fn strided(dims: &[usize], strides: &[usize]) -> MemoryDesc {
    MemoryDesc::strided(dims, DataType::F32, strides).unwrap()
}

pub fn describe(operation: &Operation) -> Result<PrimitiveDesc> {
    PrimitiveDesc::new(Engine::cpu()?, operation)
}

pub fn primitive(operation: &Operation) -> Primitive {
    Primitive::new(&describe(operation).unwrap()).unwrap()
}

pub fn stream() -> Stream {
    Stream::new(Engine::cpu().unwrap()).unwrap()
}

pub fn is_generated(desc: &PrimitiveDesc) -> bool {
    desc.implementation().starts_with("jit")
}

/// False below AVX2, where oneDNN has only reference code.
pub fn generates_code() -> bool {
    let (rows, columns) = (tagged(&[8, 8], "ab"), tagged(&[8, 8], "ba"));
    is_generated(&describe(&Operation::reorder(&rows, &columns)).unwrap())
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) % bound as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}
