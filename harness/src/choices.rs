//! The operators, and the values that the settings can take.

use clap::ValueEnum;
use onednn::DataType;
use serde::Serialize;

pub use crate::format::Format;
use crate::layer::Layer;

pub const LEAKY_SLOPE: f64 = 0.1;
pub const ELU_ALPHA: f64 = 1.0;
pub const SELU_SCALE: f64 = 1.0507009873554805;
pub const SELU_ALPHA: f64 = 1.6732632423543772;
/// That of the norms, as in PyTorch.
pub const EPSILON: f64 = 1e-5;

/// That of dropout, as in BERT.
pub const PROBABILITY: f64 = 0.1;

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

choices!(Op {
    Softmax = "softmax",
    LogSoftmax = "log_softmax",
    Concat = "concat",
    Relu = "relu",
    LeakyRelu = "leaky_relu",
    Elu = "elu",
    Selu = "selu",
    Gelu = "gelu",
    GeluTanh = "gelu_tanh",
    Sigmoid = "sigmoid",
    LogSigmoid = "log_sigmoid",
    Tanh = "tanh",
    Softplus = "softplus",
    Mish = "mish",
    Silu = "silu",
    Prelu = "prelu",
    Sum = "sum",
    Reorder = "reorder",
    Add = "add",
    Subtract = "subtract",
    Multiply = "multiply",
    Divide = "divide",
    Min = "min",
    Max = "max",
    CrossEntropy = "cross_entropy",
    Matmul = "matmul",
    Linear = "linear",
    #[value(alias = "conv")]
    Convolution = "convolution",
    MaxPool = "max_pool",
    AveragePool = "average_pool",
    AveragePoolExcludePadding = "average_pool_exclude_padding",
    GlobalAveragePool = "global_average_pool",
    BatchNorm = "batch_norm",
    LayerNorm = "layer_norm",
    RmsNorm = "rms_norm",
    ReduceSum = "reduce_sum",
    ReduceMean = "reduce_mean",
    ReduceMax = "reduce_max",
    ReduceMin = "reduce_min",
    Attention = "attention",
    Rotary = "rotary",
    RotaryInterleaved = "rotary_interleaved",
    Embedding = "embedding",
    TopK = "top_k",
    ArgMax = "argmax",
    Dropout = "dropout",
});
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

/// The operators that take the same arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Softmax,
    Activation,
    Prelu,
    Concat,
    Sum,
    Reorder,
    Arithmetic,
    Loss,
    Layer(Layer),
}

impl Op {
    pub fn family(self) -> Family {
        use Op::*;
        match self {
            Softmax | LogSoftmax => Family::Softmax,
            Relu | LeakyRelu | Elu | Selu | Gelu | GeluTanh | Sigmoid | LogSigmoid | Tanh
            | Softplus | Mish | Silu => Family::Activation,
            Prelu => Family::Prelu,
            Concat => Family::Concat,
            Sum => Family::Sum,
            Reorder => Family::Reorder,
            Add | Subtract | Multiply | Divide | Min | Max => Family::Arithmetic,
            CrossEntropy => Family::Loss,
            Matmul => Family::Layer(Layer::Matmul),
            Linear => Family::Layer(Layer::Linear),
            Convolution => Family::Layer(Layer::Convolution),
            MaxPool | AveragePool | AveragePoolExcludePadding | GlobalAveragePool => {
                Family::Layer(Layer::Pooling)
            }
            BatchNorm | LayerNorm | RmsNorm => Family::Layer(Layer::Norm),
            ReduceSum | ReduceMean | ReduceMax | ReduceMin => Family::Layer(Layer::Reduce),
            Attention => Family::Layer(Layer::Attention),
            Rotary | RotaryInterleaved => Family::Layer(Layer::Rotary),
            Embedding => Family::Layer(Layer::Embedding),
            TopK => Family::Layer(Layer::TopK),
            ArgMax => Family::Layer(Layer::ArgMax),
            Dropout => Family::Layer(Layer::Dropout),
        }
    }

    pub fn layer(self) -> Option<Layer> {
        match self.family() {
            Family::Layer(layer) => Some(layer),
            _ => None,
        }
    }

    pub fn has_axis(self) -> bool {
        matches!(
            self.family(),
            Family::Softmax
                | Family::Concat
                | Family::Loss
                | Family::Layer(Layer::Reduce | Layer::TopK | Layer::ArgMax)
        )
    }

    pub fn is_softmax(self) -> bool {
        self.family() == Family::Softmax
    }

    /// Whether it takes a mask and the forms of attention.
    pub fn has_scores(self) -> bool {
        self.is_softmax() || self == Self::Attention
    }

    pub fn is_arithmetic(self) -> bool {
        self.family() == Family::Arithmetic
    }

    pub fn is_smooth_activation(self) -> bool {
        self.family() == Family::Activation && !matches!(self, Self::Relu | Self::LeakyRelu)
    }

    /// Whether it is a pooling that needs the setting `kernel`.
    pub fn has_kernel(self) -> bool {
        self.layer() == Some(Layer::Pooling) && self != Self::GlobalAveragePool
    }

    /// Whether y may have another type and format than x.
    pub fn converts(self) -> bool {
        use Family::*;
        match self.family() {
            Layer(layer) => layer.has_weights() || layer == self::Layer::Pooling,
            family => matches!(family, Reorder | Softmax | Concat | Sum | Arithmetic),
        }
    }

    pub fn normalises_rows(self) -> bool {
        matches!(self, Self::LayerNorm | Self::RmsNorm)
    }
}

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
