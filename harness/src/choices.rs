//! The values that the settings can take.

use clap::ValueEnum;
use onednn::DataType;
use serde::Serialize;

pub use crate::format::Format;
pub use crate::operators::Op;

pub const LEAKY_SLOPE: f64 = 0.1;
pub const ELU_ALPHA: f64 = 1.0;
/// They make clip a relu6.
pub const CLIP_BOUNDS: [f64; 2] = [0.0, 6.0];
pub const SELU_SCALE: f64 = 1.0507009873554805;
pub const SELU_ALPHA: f64 = 1.6732632423543772;
/// That of the norms, as in PyTorch.
pub const EPSILON: f64 = 1e-5;

/// Declares an enum whose values have one spelling in flags, suites, names and messages to workers.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$help:meta])* $variant:ident = $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize)]
        pub enum $name {
            $($(#[$help])* #[value(name = $text)] #[serde(rename = $text)] $variant),*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $text),* })
            }
        }
    };
}
pub(crate) use choices;

/// What is left of a word when case, spaces, hyphens and underscores do not count.
pub fn letters(word: &str) -> String {
    word.to_lowercase().replace(|c: char| c.is_whitespace() || "-_".contains(c), "")
}

choices!(Pass {
    Forward = "forward",
    Backward = "backward",
    /// An activation's gradient from y in place of x
    BackwardFromOutput = "backward-from-output",
    /// A loss with its gradient, or a norm that finds its statistics and writes them too
    ForwardTraining = "forward-training",
    /// The gradient of x, in a linear layer or a convolution
    BackwardData = "backward-data",
    /// The gradients of their weights and bias, or that of attention's bias
    BackwardWeights = "backward-weights",
});
choices!(Weights {
    /// A row-major tensor, passed to each call
    Plain = "plain",
    /// Laid out for the CPU once, before the calls
    Packed = "packed",
    /// Packed, in 8 bits, for a linear layer on floats
    Int8 = "int8",
    /// The same in 4 bits
    Int4 = "int4",
});
choices!(Cache {
    /// Each call reads the same weights
    Warm = "warm",
    /// The calls go round more copies of the weights than the caches hold
    Cold = "cold",
});
choices!(Type { F32 = "f32", Bf16 = "bf16", F16 = "f16", F64 = "f64", U8 = "u8", I8 = "i8" });
choices!(ZeroPoints { None = "none", X = "x", Y = "y", Both = "x+y" });
choices!(Request { Overwrite = "overwrite", Accumulate = "accumulate", InPlace = "in-place" });
choices!(Mask {
    None = "none",
    /// A bool for each element
    Full = "full",
    /// One lane of bools, for all lanes
    Broadcast = "broadcast",
    /// A length for each lane
    Lengths = "lengths",
});
choices!(Values {
    /// Uniform between -4 and 4
    Ordinary = "ordinary",
    /// Uniform between -20 and 20
    Wide = "wide",
    /// So small that they, their halves or their squares are denormal
    Tiny = "tiny",
    /// Ordinary, with -1e9 at half of the places
    HalfMinusBillion = "half-minus-1e9",
    /// Ordinary, with -inf at half of the places
    HalfMinusInfinity = "half-minus-inf",
    /// Ordinary, with NaN at half of the places
    HalfNan = "half-nan",
});

choices!(Neighbour {
    None = "none",
    /// Another process, which takes a whole core
    Busy = "busy",
    /// A matrix product on another thread pool before each call
    Products = "products",
});
choices!(Dims {
    Fixed = "fixed",
    /// The last dim grows from 1 with each call, as in decoding
    New = "new",
});
choices!(Buffers {
    /// 16 bytes past a cache line, and a large one past a page, as malloc and a Vec have them
    Malloc = "malloc",
    /// On a cache line
    Aligned = "aligned",
    /// One element past a cache line, as a slice of a buffer may be
    Offset = "offset",
});

impl Weights {
    /// Whether they are integers that multiply an x of floats.
    pub fn are_compressed(self) -> bool {
        matches!(self, Self::Int8 | Self::Int4)
    }
}

impl Type {
    pub fn is_byte(self) -> bool {
        matches!(self, Self::U8 | Self::I8)
    }
}

impl From<Type> for DataType {
    fn from(element: Type) -> Self {
        match element {
            Type::F32 => Self::F32,
            Type::Bf16 => Self::Bf16,
            Type::F16 => Self::F16,
            Type::F64 => Self::F64,
            Type::U8 => Self::U8,
            Type::I8 => Self::I8,
        }
    }
}
