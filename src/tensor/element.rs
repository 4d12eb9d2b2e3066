//! Element types, at run time and at compile time.

use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// [`f32`].
    F32,
    /// [`f64`].
    F64,
    /// [`struct@bf16`].
    Bf16,
    /// [`struct@f16`].
    F16,
    /// [`i8`].
    I8,
    /// [`u8`].
    U8,
    /// [`i32`].
    I32,
    /// [`bool`], for masks.
    Bool,
    /// [`i64`], for copies, lengths and labels.
    I64,
    /// [`u32`], for copies, lengths and labels.
    U32,
}

impl DataType {
    /// The size of one element, in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::Bf16 | Self::F16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::Bf16 | Self::F16)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U32 => "u32",
            Self::Bool => "bool",
        })
    }
}

/// A Rust type that tensors can hold. The trait is sealed.
pub trait Element: sealed::Sealed + Copy + Default + Send + Sync + 'static {
    /// The run-time name of this type.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$variant;
        }
    )*};
}

elements!(
    f32 => F32, f64 => F64, bf16 => Bf16, f16 => F16, i8 => I8, u8 => U8, i32 => I32, i64 => I64,
    u32 => U32, bool => Bool
);
