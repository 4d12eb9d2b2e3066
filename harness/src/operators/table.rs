//! Each operator's name and [`Row`]. A row states only how it differs from the one that it ends in.

use std::iter::zip;

use anyhow::ensure;
use clap::ValueEnum;
use onednn_catalog::name::*;
use serde::Serialize;

use super::Part::{Numbers, Tensor, Tensors};
use super::Takes::*;
use super::{Axis, Formats, Input, Row, Setting, Shape};
use crate::attention::Scores;
use crate::choices::Pass::{Backward, Forward};
use crate::choices::{CLIP_BOUNDS, ELU_ALPHA, EPSILON, LEAKY_SLOPE, choices};
use crate::layer::slides;
use crate::shapes::is_too_large;

macro_rules! operators {
    ($($($(#[$alias:meta])* $variant:ident = $name:literal),+ => $row:expr;)*) => {
        choices!(Op { $($($(#[$alias])* $variant = $name),+),* });

        impl Op {
            pub fn row(self) -> &'static Row {
                match self { $($(Self::$variant)|+ => const { &$row }),* }
            }
        }
    };
}

const ACTIVATION: Row = Row { takes: &[NewDims], is_activation: true, ..Row::CORE };
const SMOOTH: Row = Row { flushes_tiny_results: true, ..ACTIVATION };
const LOSS: Row = Row { axis: Axis::Given, ..Row::CORE };
const IMAGES: Row = Row { example: "2x3x7x6", ranks: 3..=5, ..Row::LAYER };
const PRODUCT: Row = Row {
    ranks: 2..=5,
    takes: &[Fused, Conversion, ZeroPoints],
    takes_bytes: |_, _| true,
    ..Row::LAYER
};
const POOLING: Row = Row {
    example: "2x3x7x6 kernel=3 stride=2 padding=1",
    window: &["kernel", "stride", "padding", "end-padding", "dilation"],
    takes: &[Conversion],
    takes_bytes: |x, _| x.is_byte(),
    check: slides::check_pooling,
    ..IMAGES
};
const RESIZE: Row = Row {
    example: "2x3x6x4:3x8",
    shape: Shape {
        parts: &[Tensor(X), Numbers("size")],
        form: "its shape as NxCx…:SIZE, with a size for each spatial axis, as in 1x64x32x32:64x64",
        fits: |case| matches!(case.parts(), [x, size] if size.len() == x.len() - 2),
    },
    ..IMAGES
};
const PAD: Row = Row {
    example: "2x3x4x5 padding=1x2 end-padding=0x3",
    window: &["padding", "end-padding"],
    settings: |case| vec![Setting::counts("amounts", case.window.amounts(case.x_dims()))],
    copies: &[Forward],
    check: slides::check_padding,
    ..IMAGES
};
const NORM: Row = Row {
    ranks: 2..=5,
    // The catalog asks only whether there are such parameters.
    further_inputs: |_| vec![Input::new(SCALE, &[]), Input::new(SHIFT, &[])],
    settings: |_| vec![Setting::real("epsilon", EPSILON)],
    is_timed_in_place: false,
    ..Row::LAYER
};

operators! {
    Softmax = "softmax", LogSoftmax = "log_softmax" => Row {
        axis: Axis::Given,
        takes: &[Temperature, Conversion, NewDims],
        scores: Some(Scores::of_x),
        backward_starts_from_y: true,
        ..Row::CORE
    };
    Concat = "concat" => Row {
        example: "2x3x5:2x3x9",
        shape: Shape { parts: &[Tensors(X)], form: "any parts", fits: |_| true },
        axis: Axis::Given,
        takes: &[Conversion],
        takes_bytes: |x, y| x == y,
        copies: &[Forward, Backward],
        check: |case| {
            let (shapes, axis, x) = (&case.shapes, case.axis, case.x_dims());
            let fits = |dims: &Vec<usize>| {
                dims.len() == x.len() && (0..x.len()).all(|i| i == axis || dims[i] == x[i])
            };
            let all_fit = case.parts().iter().all(fits);
            ensure!(all_fit, "the parts of {shapes} may differ along axis {axis} only");
            ensure!(case.y_element() == case.element, "concat converts no types");
            Ok(())
        },
        ..Row::CORE
    };
    Relu = "relu", Abs = "abs" => ACTIVATION;
    LeakyRelu = "leaky_relu" => Row {
        settings: |_| vec![Setting::real("a", LEAKY_SLOPE)],
        ..ACTIVATION
    };
    Clip = "clip" => Row {
        settings: |_| {
            vec![Setting::real("min", CLIP_BOUNDS[0]), Setting::real("max", CLIP_BOUNDS[1])]
        },
        ..ACTIVATION
    };
    Elu = "elu" => Row { settings: |_| vec![Setting::real("a", ELU_ALPHA)], ..SMOOTH };
    Selu = "selu", Gelu = "gelu", GeluTanh = "gelu_tanh", Sigmoid = "sigmoid",
    LogSigmoid = "log_sigmoid", Tanh = "tanh", Softplus = "softplus", Mish = "mish", Silu = "silu",
    Hardswish = "hardswish", Hardsigmoid = "hardsigmoid", Exp = "exp", Log = "log",
    Sqrt = "sqrt" => SMOOTH;
    Prelu = "prelu" => Row {
        axis: Axis::Channels,
        further_inputs: |case| vec![Input::new(SLOPE, &case.x_dims()[1..2])],
        ..Row::CORE
    };
    Sum = "sum" => Row {
        example: "3*2x3x37",
        shape: Shape {
            parts: &[Tensors(X)],
            form: "terms that must have one shape",
            fits: |case| case.parts().iter().all(|dims| dims == case.x_dims()),
        },
        takes: &[Conversion],
        copies: &[Backward],
        ..Row::CORE
    };
    Reorder = "reorder" => Row {
        takes: &[Conversion, ZeroPoints],
        takes_bytes: |x, y| x == y || x.is_byte() != y.is_byte(),
        copies: &[Forward, Backward],
        ..Row::CORE
    };
    Add = "add", Subtract = "subtract", Multiply = "multiply", Divide = "divide", Min = "min",
    Max = "max" => Row {
        example: "2x3x37:37",
        shape: Shape {
            parts: &[Tensors(X)],
            form: "two shapes that broadcast, as in 8x64:64",
            fits: |case| {
                case.parts().len() == 2
                    && case.shapes.broadcast().is_some_and(|y| !is_too_large(&y))
            },
        },
        takes: &[Conversion],
        broadcasts: true,
        ..Row::CORE
    };
    CrossEntropy = "cross_entropy" => LOSS;
    WeightedCrossEntropy = "weighted_cross_entropy" => Row {
        in_catalog: Some("cross_entropy"),
        further_inputs: |case| vec![Input::new(WEIGHTS, &[case.x_dims()[case.axis]])],
        ..LOSS
    };
    Matmul = "matmul" => Row {
        example: "2x5x7:7x3",
        shape: Shape {
            parts: &[Tensor(X), Tensor(W)],
            form: "the shapes of x and the weights as …xMxK:KxN, or …xMxK:…xKxN with the same \
                   leading dims or 1s",
            fits: |case| {
                let [x, w] = case.parts() else { return false };
                let Some((batch, &[terms, _])) = w.split_last_chunk() else { return false };
                let broadcasts = zip(batch, x).all(|(&w, &x)| w == x || w.min(x) == 1);
                terms == x[x.len() - 1] && (batch.is_empty() || (w.len() == x.len() && broadcasts))
            },
        },
        takes: &[Conversion, ZeroPoints],
        formats: Formats::OrdersOfAxes,
        ..PRODUCT
    };
    Linear = "linear" => Row {
        example: "2x5x7:3x7",
        shape: Shape {
            parts: &[Tensor(X), Tensor(W)],
            form: "the shapes of x and the weights as …xIN:OUTxIN",
            fits: |case| matches!(case.parts(), [x, w] if w[1..] == x[x.len() - 1..]),
        },
        takes: &[Fused, CompressedWeights, Conversion, ZeroPoints],
        formats: Formats::OrdersOfAxes,
        ..PRODUCT
    };
    #[value(alias = "conv")]
    Convolution = "convolution" => Row {
        example: "2x6x7x6:4x3x3x2 stride=2 padding=1",
        shape: Shape {
            parts: &[Tensor(X), Tensor(W)],
            form: "the shapes of x and the weights as NxCx…:OUTx(C/groups)x…, of one rank, where \
                   the groups divide C and OUT",
            fits: |case| matches!(case.parts(), [x, w] if w.len() == x.len()
                && x[1].is_multiple_of(w[1])
                && w[0].is_multiple_of(case.groups())),
        },
        ranks: 3..=5,
        settings: |case| {
            vec![Setting::counts("groups", [case.x_dims()[1] / case.weight_dims()[1]])]
        },
        window: &["stride", "padding", "end-padding", "dilation"],
        check: slides::check_fit,
        ..PRODUCT
    };
    #[value(alias = "deconv")]
    TransposedConvolution = "transposed_convolution" => Row {
        example: "2x6x4x5:6x2x3x3:2 stride=2 padding=1 output-padding=1x0",
        shape: Shape {
            parts: &[Tensor(X), Tensor(W), Numbers("groups")],
            form: "the shapes of x and the weights as NxCx…:Cx(OUT/groups)x…, of one rank, and \
                   then :GROUPS if C is cut into several",
            fits: |case| matches!(case.parts(), [x, w, groups @ ..] if w.len() == x.len()
                && w[0] == x[1]
                && groups.concat().len() <= 1
                && x[1].is_multiple_of(case.groups())),
        },
        ranks: 3..=5,
        window: &["stride", "padding", "end-padding", "dilation", "output-padding"],
        takes_bytes: |_, _| false,
        check: slides::check_transposed,
        ..PRODUCT
    };
    MaxPool = "max_pool", AveragePool = "average_pool" => POOLING;
    AveragePoolExcludePadding = "average_pool_exclude_padding" => Row {
        in_catalog: Some("average_pool"),
        settings: |_| vec![Setting::flag("exclude_padding")],
        ..POOLING
    };
    GlobalAveragePool = "global_average_pool" => Row {
        example: IMAGES.example,
        settings: |_| vec![Setting::counts("stride", [1])],
        window: &[],
        ..POOLING
    };
    MaxPoolWithIndices = "max_pool_with_indices" => Row {
        takes: &[],
        stored_like_x: &[POSITIONS],
        takes_bytes: |_, _| false,
        copies: &[Forward],
        ..POOLING
    };
    AdaptiveAveragePool = "adaptive_average_pool", AdaptiveMaxPool = "adaptive_max_pool" => RESIZE;
    ResizeNearest = "resize_nearest", ResizeNearestExact = "resize_nearest_exact" => Row {
        copies: &[Forward],
        ..RESIZE
    };
    ResizeLinear = "resize_linear", ResizeLinearAligned = "resize_linear_aligned" => RESIZE;
    PadConstant = "pad_constant", PadReplicate = "pad_replicate" => PAD;
    PadReflect = "pad_reflect" => Row { check: slides::check_reflection, ..PAD };
    BatchNorm = "batch_norm" => Row { axis: Axis::Channels, ..NORM };
    InstanceNorm = "instance_norm" => Row { ranks: 3..=5, ..NORM };
    LayerNorm = "layer_norm", RmsNorm = "rms_norm" => Row {
        axis: Axis::Last,
        formats: Formats::OrdersOfAxes,
        ..NORM
    };
    GroupNorm = "group_norm" => Row {
        example: "2x6x3x5:3",
        shape: Shape {
            parts: &[Tensor(X), Numbers("groups")],
            form: "its shape as NxCx…:GROUPS, as in 2x64x32x32:8, where the groups divide C",
            fits: |case| matches!(case.parts(), [x, groups] if groups.len() == 1
                && x[1].is_multiple_of(groups[0])),
        },
        ..NORM
    };
    ReduceSum = "reduce_sum", ReduceMean = "reduce_mean", ReduceMax = "reduce_max",
    ReduceMin = "reduce_min", ReduceL1 = "reduce_l1", ReduceL2 = "reduce_l2",
    ReduceLogSumExp = "reduce_log_sum_exp" => Row {
        axis: Axis::Given,
        settings: |case| vec![Setting::counts("axes", [case.axis]), Setting::flag("keep_dims")],
        ..Row::LAYER
    };
    Select = "select" => Row {
        example: "2x3x5:1:2x3x5",
        shape: Shape {
            parts: &[Tensor(X.nth(0)), Tensor(X.nth(1)), Tensor(MASK)],
            form: "its shape as A:B:MASK, as in 8x64:1:8x64, where B and MASK broadcast to A",
            fits: |case| {
                matches!(case.parts(), [a, _, _] if case.shapes.broadcast().as_ref() == Some(a))
            },
        },
        stored_like_x: &[MASK],
        broadcasts: true,
        copies: &[Forward],
        ..Row::LAYER
    };
    Attention = "attention" => Row {
        example: "2x4x3x8:2x2x19x8 attention=bias",
        shape: Shape {
            parts: &[Tensor(X), Tensor(K)],
            form: "its shape as NxHxLQxD:NxHKVxLKxD, where HKV divides H, and then :NxHKVxLKxDV \
                   if v differs",
            fits: |case| matches!(case.parts(), [q, k @ v] | [q, k, v]
                if [q, k, v].iter().all(|dims| dims.len() == 4 && dims[0] == q[0])
                    && v[..3] == k[..3]
                    && k[3] == q[3]
                    && q[1].is_multiple_of(k[1])),
        },
        further_inputs: |case| vec![Input::new(V, &case.parts()[case.parts().len() - 1])],
        scores: Some(Scores::of_queries_and_keys),
        formats: Formats::Plain,
        ..Row::LAYER
    };
    Rotary = "rotary", RotaryInterleaved = "rotary_interleaved" => Row {
        example: "2x3x5x8",
        shape: Shape {
            parts: &[Tensor(X)],
            form: "its shape as …xLxD, with an even D",
            fits: |case| matches!(case.parts(), [x] if x[x.len() - 1].is_multiple_of(2)),
        },
        ranks: 2..=5,
        further_inputs: |case| {
            let x = case.x_dims();
            vec![Input::new(COS, &[x[x.len() - 2], x[x.len() - 1] / 2])]
        },
        formats: Formats::Plain,
        ..Row::LAYER
    };
    Embedding = "embedding" => Row {
        example: "2x9:7x19",
        shape: Shape {
            parts: &[Tensor(POSITIONS), Tensor(X)],
            form: "its shape as INDICES:ROWSxD, as in 8x128:30522x768",
            fits: |case| matches!(case.parts(), [_, table] if table.len() == 2),
        },
        formats: Formats::Plain,
        copies: &[Forward],
        ..Row::LAYER
    };
    TopK = "top_k" => Row {
        example: "2x3x37:4",
        shape: Shape {
            parts: &[Tensor(X), Numbers("k")],
            form: "its shape as X:K, as in 8x1000:5, where the axis has K elements or more",
            fits: |case| matches!(case.parts(), [x, k] if k.len() == 1 && k[0] <= x[case.axis]),
        },
        axis: Axis::Given,
        copies: &[Forward, Backward],
        ..Row::LAYER
    };
    ArgMax = "argmax" => Row {
        axis: Axis::Given,
        settings: |_| vec![Setting::flag("keep_dims")],
        ..Row::LAYER
    };
    Dropout = "dropout" => Row {
        // The probability is BERT's.
        settings: |_| vec![Setting::real("probability", 0.1)],
        ..Row::LAYER
    };
}
