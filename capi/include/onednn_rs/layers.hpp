// A class for each layer. A setter means what the manual says of the Rust method of its name.
// A library that was built without ONEDNN_RS_LAYERS refuses their calls.
//
//     Convolution().stride(2).padding(1).bias(b).activation(Activation::relu()).apply({x, w});

#ifndef ONEDNN_RS_LAYERS_HPP
#define ONEDNN_RS_LAYERS_HPP

#include "operators.hpp"

namespace onednn_rs {

namespace detail {

// The setters of a product, which can run on u8 and i8.
template <class Self>
class Product : public Settable<Self> {
public:
    Self quantized(const Scale &x, const Scale &w) const {
        return this->with("x_scale", x).with("w_scale", w);
    }
    Self output(const Scale &scale) const { return this->with("y_scale", scale); }

protected:
    explicit Product(onednn_rs_kind kind) : Settable<Self>(kind) {}
};

// The setters of what a linear layer and a convolution do after their product.
template <class Self, class Base>
class Fusing : public Base {
public:
    Self bias(const Tensor &bias) const { return this->with("bias", bias); }

    Self residual(const Tensor &residual) const {
        return this->with("residual", residual).without("residual_scale");
    }
    // For a layer on bytes.
    Self residual(const Tensor &residual, const Scale &scale) const {
        return this->with("residual", residual).with("residual_scale", scale);
    }

    Self activation(const Activation &activation) const {
        return this->with([&](Fusing &copy) { activation.fuse_into(copy.settings_); });
    }

protected:
    explicit Fusing(onednn_rs_kind kind) : Base(kind) {}
};

// The setters of a window. Each takes a number for each spatial axis, or one for all.
template <class Self, class Base>
class Sliding : public Base {
public:
    Self stride(const Dims &stride) const { return this->with("stride", stride); }
    Self padding(const Dims &padding) const { return this->with("padding", padding); }
    Self end_padding(const Dims &padding) const { return this->with("end_padding", padding); }
    Self dilation(const Dims &dilation) const { return this->with("dilation", dilation); }

protected:
    explicit Sliding(onednn_rs_kind kind) : Base(kind) {}
};

} // namespace detail

class [[nodiscard]] Matmul : public detail::Product<Matmul> {
public:
    Matmul() : Product(ONEDNN_RS_MATMUL) {}
};

class [[nodiscard]] Linear : public detail::Fusing<Linear, detail::Product<Linear>> {
public:
    Linear() : Fusing(ONEDNN_RS_LINEAR) {}
};

class [[nodiscard]] Convolution
    : public detail::Sliding<Convolution, detail::Fusing<Convolution, detail::Product<Convolution>>> {
public:
    Convolution() : Sliding(ONEDNN_RS_CONVOLUTION) {}

    Convolution groups(size_t groups) const { return with("groups", groups); }
    Convolution winograd() const { return with("winograd", true); }
};

class [[nodiscard]] TransposedConvolution
    : public detail::Sliding<TransposedConvolution,
              detail::Fusing<TransposedConvolution, detail::Settable<TransposedConvolution>>> {
public:
    TransposedConvolution() : Sliding(ONEDNN_RS_TRANSPOSED_CONVOLUTION) {}

    TransposedConvolution groups(size_t groups) const { return with("groups", groups); }
    TransposedConvolution output_padding(const Dims &padding) const { return with("output_padding", padding); }
};

class [[nodiscard]] Pooling : public detail::Sliding<Pooling, detail::Settable<Pooling>> {
public:
    static Pooling max(const Dims &kernel) { return Pooling(ONEDNN_RS_MAX_POOLING).with("kernel", kernel); }
    static Pooling average(const Dims &kernel) {
        return Pooling(ONEDNN_RS_AVERAGE_POOLING).with("kernel", kernel);
    }
    static Pooling global_max() { return Pooling(ONEDNN_RS_GLOBAL_MAX_POOLING); }
    static Pooling global_average() { return Pooling(ONEDNN_RS_GLOBAL_AVERAGE_POOLING); }
    static Pooling adaptive_max(const Dims &size) {
        return Pooling(ONEDNN_RS_ADAPTIVE_MAX_POOLING).with("size", size);
    }
    static Pooling adaptive_average(const Dims &size) {
        return Pooling(ONEDNN_RS_ADAPTIVE_AVERAGE_POOLING).with("size", size);
    }

    Pooling with_indices() const { return with("with_indices", true); }
    Pooling ceil_mode() const { return with("ceil_mode", true); }
    Pooling exclude_padding() const { return with("exclude_padding", true); }
    Pooling quantized(const Scale &x) const { return with("x_scale", x); }
    Pooling output(const Scale &scale) const { return with("y_scale", scale); }

private:
    explicit Pooling(onednn_rs_kind kind) : Sliding(kind) {}
};

class [[nodiscard]] BatchNorm : public detail::Settable<BatchNorm> {
public:
    explicit BatchNorm(double epsilon = 1e-5) : Settable(ONEDNN_RS_BATCH_NORM) { put("epsilon", epsilon); }

    BatchNorm scale(const Tensor &scale) const { return with("scale", scale); }
    BatchNorm shift(const Tensor &shift) const { return with("shift", shift); }
    BatchNorm frozen() const { return with("frozen", true); }
};

class [[nodiscard]] LayerNorm : public detail::Settable<LayerNorm> {
public:
    explicit LayerNorm(double epsilon = 1e-5) : Settable(ONEDNN_RS_LAYER_NORM) { put("epsilon", epsilon); }

    LayerNorm last_axes(size_t count) const { return with("last_axes", count); }
    LayerNorm scale(const Tensor &scale) const { return with("scale", scale); }
    LayerNorm shift(const Tensor &shift) const { return with("shift", shift); }
};

class [[nodiscard]] RmsNorm : public detail::Settable<RmsNorm> {
public:
    explicit RmsNorm(double epsilon = 1e-5) : Settable(ONEDNN_RS_RMS_NORM) { put("epsilon", epsilon); }

    RmsNorm last_axes(size_t count) const { return with("last_axes", count); }
    RmsNorm scale(const Tensor &scale) const { return with("scale", scale); }
};

class [[nodiscard]] GroupNorm : public detail::Settable<GroupNorm> {
public:
    explicit GroupNorm(size_t groups, double epsilon = 1e-5) : Settable(ONEDNN_RS_GROUP_NORM) {
        put("groups", groups);
        put("epsilon", epsilon);
    }
    static GroupNorm instance(double epsilon = 1e-5) { return GroupNorm().with("epsilon", epsilon); }

    GroupNorm scale(const Tensor &scale) const { return with("scale", scale); }
    GroupNorm shift(const Tensor &shift) const { return with("shift", shift); }

private:
    GroupNorm() : Settable(ONEDNN_RS_INSTANCE_NORM) {}
};

class [[nodiscard]] Reduce : public detail::Settable<Reduce> {
public:
    static Reduce sum(const Dims &axes) { return Reduce(ONEDNN_RS_SUM_OVER, axes); }
    static Reduce mean(const Dims &axes) { return Reduce(ONEDNN_RS_MEAN_OVER, axes); }
    static Reduce max(const Dims &axes) { return Reduce(ONEDNN_RS_MAX_OVER, axes); }
    static Reduce min(const Dims &axes) { return Reduce(ONEDNN_RS_MIN_OVER, axes); }
    static Reduce l1(const Dims &axes) { return Reduce(ONEDNN_RS_L1_OVER, axes); }
    static Reduce l2(const Dims &axes) { return Reduce(ONEDNN_RS_L2_OVER, axes); }
    static Reduce log_sum_exp(const Dims &axes) { return Reduce(ONEDNN_RS_LOG_SUM_EXP_OVER, axes); }

    Reduce keep_dims() const { return with("keep_dims", true); }

private:
    Reduce(onednn_rs_kind kind, const Dims &axes) : Settable(kind) { put("axes", axes); }
};

class [[nodiscard]] Select : public detail::Settable<Select> {
public:
    Select() : Settable(ONEDNN_RS_SELECT) {}
};

class [[nodiscard]] Resize : public detail::Settable<Resize> {
public:
    static Resize nearest(const Dims &size) { return Resize(ONEDNN_RS_RESIZE_NEAREST, size); }
    static Resize nearest_exact(const Dims &size) { return Resize(ONEDNN_RS_RESIZE_NEAREST_EXACT, size); }
    static Resize linear(const Dims &size) { return Resize(ONEDNN_RS_RESIZE_LINEAR, size); }

    Resize align_corners() const { return with("align_corners", true); }

private:
    Resize(onednn_rs_kind kind, const Dims &size) : Settable(kind) { put("size", size); }
};

class [[nodiscard]] Pad : public detail::Settable<Pad> {
public:
    static Pad constant(const Dims &amounts, double value = 0) {
        return Pad(ONEDNN_RS_PAD_CONSTANT, amounts).with("value", value);
    }
    static Pad reflect(const Dims &amounts) { return Pad(ONEDNN_RS_PAD_REFLECT, amounts); }
    static Pad replicate(const Dims &amounts) { return Pad(ONEDNN_RS_PAD_REPLICATE, amounts); }

private:
    Pad(onednn_rs_kind kind, const Dims &amounts) : Settable(kind) { put("amounts", amounts); }
};

// The gradient of its bias is `backward_weights`.
class [[nodiscard]] Attention : public detail::Settable<Attention> {
public:
    Attention() : Settable(ONEDNN_RS_ATTENTION) {}

    Attention scale(double scale) const { return with("scale", scale); }
    Attention causal(size_t cached = 0) const { return with_causal(cached); }
    Attention bias(const Tensor &bias) const { return with("bias", bias); }
    Attention mask(const Tensor &mask) const { return with("mask", mask); }
    Attention lengths(const Tensor &lengths) const { return with("lengths", lengths); }
};

class [[nodiscard]] Rotary : public detail::Settable<Rotary> {
public:
    struct Tables {
        Tensor cos, sin;
    };

    static Rotary halves() { return Rotary(); }
    static Rotary interleaved() { return Rotary().with("interleaved", true); }

    // The usual tables for `count` positions from `first` on: pair i turns by position / base^(2i / dims).
    static Tables tables(int64_t first, int64_t count, int64_t dims, double base = 10000) {
        detail::require(dims % 2 == 0, "invalid dims: expected an even number");
        detail::require(base > 0 && std::isfinite(base), "invalid base: expected a positive number");
        const Layout layout({count, dims / 2}, f32);
        const Tables made{Tensor::empty(layout), Tensor::empty(layout)};
        float *cos = made.cos.data<float>(), *sin = made.sin.data<float>();
        for (int64_t row = 0; row < count; ++row) {
            const double position = static_cast<double>(first) + static_cast<double>(row);
            for (int64_t pair = 0; pair < dims; pair += 2) {
                const double power = static_cast<double>(pair) / static_cast<double>(dims);
                const double angle = position / std::pow(base, power);
                *cos++ = static_cast<float>(std::cos(angle));
                *sin++ = static_cast<float>(std::sin(angle));
            }
        }
        return made;
    }

private:
    Rotary() : Settable(ONEDNN_RS_ROTARY) {}
};

class [[nodiscard]] Embedding : public detail::Settable<Embedding> {
public:
    Embedding() : Settable(ONEDNN_RS_EMBEDDING) {}
};

class [[nodiscard]] TopK : public detail::Settable<TopK> {
public:
    explicit TopK(size_t k, int32_t axis = -1) : Settable(ONEDNN_RS_TOP_K) {
        put("k", k);
        put("axis", axis);
    }

    TopK smallest() const { return with("smallest", true); }
};

class [[nodiscard]] ArgMax : public detail::Settable<ArgMax> {
public:
    explicit ArgMax(int32_t axis = -1) : Settable(ONEDNN_RS_ARG_MAX) { put("axis", axis); }

    ArgMax keep_dims() const { return with("keep_dims", true); }
};

class [[nodiscard]] Dropout : public detail::Settable<Dropout> {
public:
    Dropout(double probability, uint64_t seed) : Settable(ONEDNN_RS_DROPOUT) {
        put("probability", probability);
        put("seed", seed);
    }
};

class [[nodiscard]] Quantize : public detail::Settable<Quantize> {
public:
    explicit Quantize(const Scale &scale) : Settable(ONEDNN_RS_QUANTIZE) { put("scale", scale); }

    Quantize axis(int32_t axis) const { return with("axis", axis); }
};

class [[nodiscard]] Dequantize : public detail::Settable<Dequantize> {
public:
    explicit Dequantize(const Scale &scale) : Settable(ONEDNN_RS_DEQUANTIZE) { put("scale", scale); }

    Dequantize axis(int32_t axis) const { return with("axis", axis); }
};

} // namespace onednn_rs

#endif // ONEDNN_RS_LAYERS_HPP
