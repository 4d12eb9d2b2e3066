//! The operators that C can name, each with its settings.
//!
//! The casts reach the header, where they give each constant a type of its own in C++.

/// Which operator to run. `cbindgen.toml` declares it for the header.
pub type onednn_rs_kind = i32;

/// The kinds that need the feature `layers`.
pub(crate) const LAYER_KINDS: std::ops::Range<onednn_rs_kind> = 400..1000;

/// Softmax along `axis`. Settings: the real `temperature`, the integer `causal`, and the tensors
/// `bias`, `mask`, `lengths` and `temperatures`.
pub const ONEDNN_RS_SOFTMAX: onednn_rs_kind = 1 as onednn_rs_kind;
/// The logarithm of softmax, with the same settings.
pub const ONEDNN_RS_LOG_SOFTMAX: onednn_rs_kind = 2 as onednn_rs_kind;
/// x if x > 0, else slope * x, where the slope is a tensor.
pub const ONEDNN_RS_PRELU: onednn_rs_kind = 3 as onednn_rs_kind;
/// Joins parts along `axis`. On bytes, `x_scale` has a scale for each part, and `y_scale` may be given.
pub const ONEDNN_RS_CONCAT: onednn_rs_kind = 4 as onednn_rs_kind;
/// Joins equal parts along a new `axis`, with the same settings.
pub const ONEDNN_RS_STACK: onednn_rs_kind = 5 as onednn_rs_kind;
/// Copies into parts along `axis`. Their dims say where to cut.
pub const ONEDNN_RS_SPLIT: onednn_rs_kind = 6 as onednn_rs_kind;
/// Adds tensors of equal dims.
pub const ONEDNN_RS_SUM: onednn_rs_kind = 7 as onednn_rs_kind;
/// Copies into another layout or element type.
pub const ONEDNN_RS_REORDER: onednn_rs_kind = 8 as onednn_rs_kind;
/// x if x > 0, else 0.
pub const ONEDNN_RS_RELU: onednn_rs_kind = 100 as onednn_rs_kind;
/// x if x > 0, else `alpha` * x.
pub const ONEDNN_RS_LEAKY_RELU: onednn_rs_kind = 101 as onednn_rs_kind;
/// x if x > 0, else `alpha` * (exp(x) - 1).
pub const ONEDNN_RS_ELU: onednn_rs_kind = 102 as onednn_rs_kind;
/// The scaled elu.
pub const ONEDNN_RS_SELU: onednn_rs_kind = 103 as onednn_rs_kind;
/// x times the normal distribution function of x.
pub const ONEDNN_RS_GELU: onednn_rs_kind = 104 as onednn_rs_kind;
/// Gelu, approximated by tanh.
pub const ONEDNN_RS_GELU_TANH: onednn_rs_kind = 105 as onednn_rs_kind;
/// 1 / (1 + exp(-x)).
pub const ONEDNN_RS_SIGMOID: onednn_rs_kind = 106 as onednn_rs_kind;
/// log(sigmoid(x)).
pub const ONEDNN_RS_LOG_SIGMOID: onednn_rs_kind = 107 as onednn_rs_kind;
/// The hyperbolic tangent.
pub const ONEDNN_RS_TANH: onednn_rs_kind = 108 as onednn_rs_kind;
/// log(1 + exp(x)).
pub const ONEDNN_RS_SOFTPLUS: onednn_rs_kind = 109 as onednn_rs_kind;
/// x * tanh(softplus(x)).
pub const ONEDNN_RS_MISH: onednn_rs_kind = 110 as onednn_rs_kind;
/// x * sigmoid(x).
pub const ONEDNN_RS_SILU: onednn_rs_kind = 111 as onednn_rs_kind;
/// a + b. As in NumPy, dims are matched from the last, and a 1 or a missing dim repeats.
pub const ONEDNN_RS_ADD: onednn_rs_kind = 200 as onednn_rs_kind;
/// a - b.
pub const ONEDNN_RS_SUBTRACT: onednn_rs_kind = 201 as onednn_rs_kind;
/// a * b.
pub const ONEDNN_RS_MULTIPLY: onednn_rs_kind = 202 as onednn_rs_kind;
/// a / b.
pub const ONEDNN_RS_DIVIDE: onednn_rs_kind = 203 as onednn_rs_kind;
/// The smaller of a and b, or NaN if either is.
pub const ONEDNN_RS_MIN: onednn_rs_kind = 204 as onednn_rs_kind;
/// The larger of a and b, or NaN if either is.
pub const ONEDNN_RS_MAX: onednn_rs_kind = 205 as onednn_rs_kind;
/// The loss of logits whose classes lie along `axis`. Settings: the real `smoothing`, the
/// integers `reduction` and `ignoring`, and the tensor `weights`, with one for each class.
pub const ONEDNN_RS_CROSS_ENTROPY: onednn_rs_kind = 300 as onednn_rs_kind;

/// The product of matrices, batched as in NumPy. FORWARD: a, b -> c. BACKWARD: a, b, dc -> da, db.
/// On bytes it takes `x_scale` for a and `w_scale` for b, and may take `y_scale`.
pub const ONEDNN_RS_MATMUL: onednn_rs_kind = 400 as onednn_rs_kind;
/// x times the transpose of w. FORWARD: x, w -> y. BACKWARD_DATA: dy, w -> dx. BACKWARD_WEIGHTS:
/// x, dy -> dw, db. Settings: the tensors `bias` and `residual`, and the integer `activation`, a kind,
/// with its own settings. On bytes it takes `x_scale` and `w_scale`, and may take `y_scale` and
/// `residual_scale`.
pub const ONEDNN_RS_LINEAR: onednn_rs_kind = 401 as onednn_rs_kind;
/// A convolution in one to three dimensions, with the passes and settings of LINEAR. Further
/// settings: the lists `stride`, `padding`, `end_padding` and `dilation`, the integer `groups`, and
/// the flag `winograd`.
pub const ONEDNN_RS_CONVOLUTION: onednn_rs_kind = 402 as onednn_rs_kind;
/// The transposed convolution, whose w has the dims `[in, out / groups, ...]`. It is called as CONVOLUTION
/// is on floats, but has the list `output_padding` in place of `winograd`.
pub const ONEDNN_RS_TRANSPOSED_CONVOLUTION: onednn_rs_kind = 403 as onednn_rs_kind;
/// The maximum of each window. FORWARD: x -> y. FORWARD_TRAINING: x -> y, indices. BACKWARD:
/// indices, dy -> dx. It needs the list `kernel`. Other settings: a convolution's four lists, and the
/// flag `ceil_mode`. On bytes it takes `x_scale`, and may take `y_scale`. With the flag `with_indices`,
/// FORWARD gives y and indices, which are i32, u32 or i64 and count within the spatial axes of x.
pub const ONEDNN_RS_MAX_POOLING: onednn_rs_kind = 410 as onednn_rs_kind;
/// The average of each window, with those settings and the flag `exclude_padding`. It has no indices.
pub const ONEDNN_RS_AVERAGE_POOLING: onednn_rs_kind = 411 as onednn_rs_kind;
/// The maximum over all axes after the first two. It takes only the scales and `with_indices`.
pub const ONEDNN_RS_GLOBAL_MAX_POOLING: onednn_rs_kind = 412 as onednn_rs_kind;
/// The average over all axes after the first two. It takes only the scales.
pub const ONEDNN_RS_GLOBAL_AVERAGE_POOLING: onednn_rs_kind = 413 as onednn_rs_kind;
/// The maximum of as many windows as the list `size` asks for. It may take `with_indices`.
pub const ONEDNN_RS_ADAPTIVE_MAX_POOLING: onednn_rs_kind = 414 as onednn_rs_kind;
/// The average of as many windows as the list `size` asks for.
pub const ONEDNN_RS_ADAPTIVE_AVERAGE_POOLING: onednn_rs_kind = 415 as onednn_rs_kind;
/// Normalises each channel. FORWARD: x, mean, variance -> y, which may replace x. FORWARD_TRAINING:
/// x -> y, mean, variance. BACKWARD: x, mean, variance, dy -> dx, d_scale, d_shift. Settings: the real
/// `epsilon`, by default 1e-5, the tensors `scale` and `shift`, and the flag `frozen`.
pub const ONEDNN_RS_BATCH_NORM: onednn_rs_kind = 420 as onednn_rs_kind;
/// Normalises each row. It is called as BATCH_NORM is, but FORWARD takes x alone, and it has the
/// integer `last_axes` in place of `frozen`.
pub const ONEDNN_RS_LAYER_NORM: onednn_rs_kind = 421 as onednn_rs_kind;
/// Divides each row by its root mean square. It is called as LAYER_NORM is, with one statistic,
/// mean_square, and with no `shift` or d_shift.
pub const ONEDNN_RS_RMS_NORM: onednn_rs_kind = 422 as onednn_rs_kind;
/// Normalises each group of channels of each sample. It is called as LAYER_NORM is, but needs the
/// integer `groups` in place of `last_axes`.
pub const ONEDNN_RS_GROUP_NORM: onednn_rs_kind = 423 as onednn_rs_kind;
/// A GROUP_NORM with a group for each channel, and so without `groups`.
pub const ONEDNN_RS_INSTANCE_NORM: onednn_rs_kind = 424 as onednn_rs_kind;
/// The sum over the list `axes`. FORWARD: x -> y. BACKWARD: x, dy -> dx. It has the flag `keep_dims`.
pub const ONEDNN_RS_SUM_OVER: onednn_rs_kind = 430 as onednn_rs_kind;
/// The mean, called in the same way.
pub const ONEDNN_RS_MEAN_OVER: onednn_rs_kind = 431 as onednn_rs_kind;
/// The greatest element, called in the same way.
pub const ONEDNN_RS_MAX_OVER: onednn_rs_kind = 432 as onednn_rs_kind;
/// The least element, called in the same way.
pub const ONEDNN_RS_MIN_OVER: onednn_rs_kind = 433 as onednn_rs_kind;
/// The sum of the absolute values, called in the same way.
pub const ONEDNN_RS_L1_OVER: onednn_rs_kind = 434 as onednn_rs_kind;
/// The root of the sum of the squares, called in the same way.
pub const ONEDNN_RS_L2_OVER: onednn_rs_kind = 435 as onednn_rs_kind;
/// The logarithm of the sum of the exponentials, called in the same way.
pub const ONEDNN_RS_LOG_SUM_EXP_OVER: onednn_rs_kind = 436 as onednn_rs_kind;
/// Fused attention. FORWARD: q, k, v -> y. BACKWARD: q, k, v, dy -> dq, dk, dv. BACKWARD_WEIGHTS:
/// q, k, v, dy -> d_bias. Settings: the real `scale`, the integer `causal`, and the tensors `bias`,
/// `mask` and `lengths`.
pub const ONEDNN_RS_ATTENTION: onednn_rs_kind = 440 as onednn_rs_kind;
/// Rotary embeddings. FORWARD: x, cos, sin -> y. BACKWARD: dy, cos, sin -> dx. Each may replace its
/// first input. It has the flag `interleaved`.
pub const ONEDNN_RS_ROTARY: onednn_rs_kind = 441 as onednn_rs_kind;
/// Looks rows up. FORWARD: indices, table -> y. BACKWARD: indices, dy -> d_table.
pub const ONEDNN_RS_EMBEDDING: onednn_rs_kind = 442 as onednn_rs_kind;
/// The largest elements along `axis`. FORWARD: x -> values, indices. BACKWARD: indices, dy -> dx.
/// It needs the integer `k`, and has the flag `smallest`.
pub const ONEDNN_RS_TOP_K: onednn_rs_kind = 443 as onednn_rs_kind;
/// The place of the largest element along `axis`. FORWARD: x -> indices. It has the flag `keep_dims`.
pub const ONEDNN_RS_ARG_MAX: onednn_rs_kind = 444 as onednn_rs_kind;
/// Seeded dropout. FORWARD: x -> y. BACKWARD: dy -> dx. Each may replace its input. It needs the real
/// `probability` and the integer `seed`.
pub const ONEDNN_RS_DROPOUT: onednn_rs_kind = 445 as onednn_rs_kind;
/// From floats to bytes. FORWARD: x -> y. It needs `scale`, whose channels lie along `axis`.
pub const ONEDNN_RS_QUANTIZE: onednn_rs_kind = 450 as onednn_rs_kind;
/// From bytes to floats, called in the same way.
pub const ONEDNN_RS_DEQUANTIZE: onednn_rs_kind = 451 as onednn_rs_kind;
/// a where the mask is true, else b. All three broadcast. FORWARD: mask, a, b -> y. BACKWARD: mask,
/// dy -> da, db.
pub const ONEDNN_RS_SELECT: onednn_rs_kind = 460 as onednn_rs_kind;
/// Gives the last axes the lengths in the list `size`, by the nearest element at or before each
/// position. FORWARD: x -> y. BACKWARD: dy -> dx.
pub const ONEDNN_RS_RESIZE_NEAREST: onednn_rs_kind = 461 as onednn_rs_kind;
/// The same by the element whose centre is nearest.
pub const ONEDNN_RS_RESIZE_NEAREST_EXACT: onednn_rs_kind = 462 as onednn_rs_kind;
/// The same by linear interpolation. It has the flag `align_corners`.
pub const ONEDNN_RS_RESIZE_LINEAR: onednn_rs_kind = 463 as onednn_rs_kind;
/// Pads with the real `value`, by default 0. The list `amounts` says how much before and after the last
/// axis, then the one before it, and so on; a negative one crops. FORWARD: x -> y. BACKWARD: dy -> dx.
pub const ONEDNN_RS_PAD_CONSTANT: onednn_rs_kind = 464 as onednn_rs_kind;
/// Pads by `amounts` with the mirror image of x.
pub const ONEDNN_RS_PAD_REFLECT: onednn_rs_kind = 465 as onednn_rs_kind;
/// Pads by `amounts` with the first and the last element.
pub const ONEDNN_RS_PAD_REPLICATE: onednn_rs_kind = 466 as onednn_rs_kind;
/// x * hardsigmoid(x). This and the kinds below are activations, and are called as RELU is.
pub const ONEDNN_RS_HARDSWISH: onednn_rs_kind = 500 as onednn_rs_kind;
/// (x + 3) / 6, kept between 0 and 1.
pub const ONEDNN_RS_HARDSIGMOID: onednn_rs_kind = 501 as onednn_rs_kind;
/// x, kept between the reals `min` and `max`, which by default are infinite.
pub const ONEDNN_RS_CLIP: onednn_rs_kind = 502 as onednn_rs_kind;
/// The exponential.
pub const ONEDNN_RS_EXP: onednn_rs_kind = 503 as onednn_rs_kind;
/// The natural logarithm.
pub const ONEDNN_RS_LOG: onednn_rs_kind = 504 as onednn_rs_kind;
/// The square root.
pub const ONEDNN_RS_SQRT: onednn_rs_kind = 505 as onednn_rs_kind;
/// The absolute value.
pub const ONEDNN_RS_ABS: onednn_rs_kind = 506 as onednn_rs_kind;
