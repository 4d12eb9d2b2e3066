//! The operators. One that takes the tensors of a known family needs only its line here.

use clap::ValueEnum;
use serde::Serialize;

use crate::choices::choices;
use crate::layer::Layer;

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

/// An operator's name in the catalog follows `as` if it differs, and the flags that it sets there follow `with`.
macro_rules! operators {
    ($($family:expr => {
        $($(#[$help:meta])* $variant:ident = $name:literal $(as $entry:literal)? $(with $flags:expr)?),* $(,)?
    })*) => {
        choices!(Op { $($($(#[$help])* $variant = $name),*),* });

        impl Op {
            pub fn family(self) -> Family {
                match self { $($(Self::$variant)|* => $family),* }
            }

            pub fn catalog_name(self) -> &'static str {
                match self { $($(Self::$variant => [$($entry,)? $name][0]),*),* }
            }

            pub fn catalog_flags(self) -> &'static [&'static str] {
                match self { $($(Self::$variant => [$(&$flags[..],)? &[]][0]),*),* }
            }
        }
    };
}

operators! {
    Family::Softmax => { Softmax = "softmax", LogSoftmax = "log_softmax" }
    Family::Concat => { Concat = "concat" }
    Family::Activation => {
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
        Hardswish = "hardswish",
        Hardsigmoid = "hardsigmoid",
        Clip = "clip",
        Exp = "exp",
        Log = "log",
        Sqrt = "sqrt",
        Abs = "abs",
    }
    Family::Prelu => { Prelu = "prelu" }
    Family::Sum => { Sum = "sum" }
    Family::Reorder => { Reorder = "reorder" }
    Family::Arithmetic => {
        Add = "add",
        Subtract = "subtract",
        Multiply = "multiply",
        Divide = "divide",
        Min = "min",
        Max = "max",
    }
    Family::Loss => {
        CrossEntropy = "cross_entropy",
        WeightedCrossEntropy = "weighted_cross_entropy" as "cross_entropy",
    }
    Family::Layer(Layer::Matmul) => { Matmul = "matmul" }
    Family::Layer(Layer::Linear) => { Linear = "linear" }
    Family::Layer(Layer::Convolution) => {
        #[value(alias = "conv")]
        Convolution = "convolution",
    }
    Family::Layer(Layer::TransposedConvolution) => {
        #[value(alias = "deconv")]
        TransposedConvolution = "transposed_convolution",
    }
    Family::Layer(Layer::Pooling) => {
        MaxPool = "max_pool",
        AveragePool = "average_pool",
        AveragePoolExcludePadding = "average_pool_exclude_padding" as "average_pool" with ["exclude_padding"],
        GlobalAveragePool = "global_average_pool" as "average_pool",
    }
    Family::Layer(Layer::IndexedPooling) => { MaxPoolWithIndices = "max_pool_with_indices" }
    Family::Layer(Layer::Resize) => {
        AdaptiveAveragePool = "adaptive_average_pool",
        AdaptiveMaxPool = "adaptive_max_pool",
        ResizeNearest = "resize_nearest",
        ResizeNearestExact = "resize_nearest_exact",
        ResizeLinear = "resize_linear",
        ResizeLinearAligned = "resize_linear_aligned",
    }
    Family::Layer(Layer::Pad) => {
        PadConstant = "pad_constant",
        PadReflect = "pad_reflect",
        PadReplicate = "pad_replicate",
    }
    Family::Layer(Layer::Norm) => {
        BatchNorm = "batch_norm",
        InstanceNorm = "instance_norm",
        LayerNorm = "layer_norm",
        RmsNorm = "rms_norm",
    }
    Family::Layer(Layer::GroupNorm) => { GroupNorm = "group_norm" }
    Family::Layer(Layer::Reduce) => {
        ReduceSum = "reduce_sum",
        ReduceMean = "reduce_mean",
        ReduceMax = "reduce_max",
        ReduceMin = "reduce_min",
        ReduceL1 = "reduce_l1",
        ReduceL2 = "reduce_l2",
        ReduceLogSumExp = "reduce_log_sum_exp",
    }
    Family::Layer(Layer::Select) => { Select = "select" }
    Family::Layer(Layer::Attention) => { Attention = "attention" }
    Family::Layer(Layer::Rotary) => { Rotary = "rotary", RotaryInterleaved = "rotary_interleaved" }
    Family::Layer(Layer::Embedding) => { Embedding = "embedding" }
    Family::Layer(Layer::TopK) => { TopK = "top_k" }
    Family::Layer(Layer::ArgMax) => { ArgMax = "argmax" }
    Family::Layer(Layer::Dropout) => { Dropout = "dropout" }
}

impl Op {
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
        self.family() == Family::Activation
            && !matches!(self, Self::Relu | Self::LeakyRelu | Self::Clip | Self::Abs)
    }

    /// Whether it is a pooling that needs the setting `kernel`.
    pub fn has_kernel(self) -> bool {
        matches!(self.layer(), Some(Layer::Pooling | Layer::IndexedPooling))
            && self != Self::GlobalAveragePool
    }

    pub fn is_convolution(self) -> bool {
        matches!(self, Self::Convolution | Self::TransposedConvolution)
    }

    /// Whether it takes this one of the [`Window`](crate::layer::Window)'s settings.
    pub fn takes(self, setting: &str) -> bool {
        match setting {
            "kernel" => self.has_kernel(),
            "output-padding" => self == Self::TransposedConvolution,
            "padding" | "end-padding" if self.layer() == Some(Layer::Pad) => true,
            _ => self.has_kernel() || self.is_convolution(),
        }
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
