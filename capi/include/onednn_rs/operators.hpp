// A class for each operator. A setter means what the manual says of the Rust method of its name.
//
//     Softmax(1).temperature(0.7).forward(x, y.overwrite());

#ifndef ONEDNN_RS_OPERATORS_HPP
#define ONEDNN_RS_OPERATORS_HPP

#include "operator.hpp"

namespace onednn_rs {

namespace detail {
template <class Self, class Base>
class Fusing;
}

class [[nodiscard]] Softmax : public detail::Settable<Softmax> {
public:
    explicit Softmax(int32_t axis = -1) : Softmax(ONEDNN_RS_SOFTMAX, axis) {}
    static Softmax log(int32_t axis = -1) { return Softmax(ONEDNN_RS_LOG_SOFTMAX, axis); }

    Softmax temperature(double temperature) const { return with("temperature", temperature); }
    Softmax causal(size_t cached = 0) const { return with_causal(cached); }
    Softmax bias(const Tensor &bias) const { return with("bias", bias); }
    Softmax mask(const Tensor &mask) const { return with("mask", mask); }
    Softmax lengths(const Tensor &lengths) const { return with("lengths", lengths); }
    Softmax temperatures(const Tensor &per_lane) const { return with("temperatures", per_lane); }

private:
    Softmax(onednn_rs_kind kind, int32_t axis) : Settable(kind) { fields_.axis = axis; }
};

class [[nodiscard]] Activation : public detail::Settable<Activation> {
public:
    static Activation relu() { return Activation(ONEDNN_RS_RELU); }
    static Activation leaky_relu(double slope = 0.01) { return Activation(ONEDNN_RS_LEAKY_RELU, slope); }
    static Activation elu(double alpha = 1) { return Activation(ONEDNN_RS_ELU, alpha); }
    static Activation selu() { return Activation(ONEDNN_RS_SELU); }
    static Activation gelu() { return Activation(ONEDNN_RS_GELU); }
    static Activation gelu_tanh() { return Activation(ONEDNN_RS_GELU_TANH); }
    static Activation sigmoid() { return Activation(ONEDNN_RS_SIGMOID); }
    static Activation log_sigmoid() { return Activation(ONEDNN_RS_LOG_SIGMOID); }
    static Activation tanh() { return Activation(ONEDNN_RS_TANH); }
    static Activation softplus() { return Activation(ONEDNN_RS_SOFTPLUS); }
    static Activation mish() { return Activation(ONEDNN_RS_MISH); }
    static Activation silu() { return Activation(ONEDNN_RS_SILU); }

    // These need the layers.
    static Activation hardswish() { return Activation(ONEDNN_RS_HARDSWISH); }
    static Activation hardsigmoid() { return Activation(ONEDNN_RS_HARDSIGMOID); }
    static Activation clip(double min, double max) {
        return Activation(ONEDNN_RS_CLIP).with("min", min).with("max", max);
    }
    static Activation exp() { return Activation(ONEDNN_RS_EXP); }
    static Activation log() { return Activation(ONEDNN_RS_LOG); }
    static Activation sqrt() { return Activation(ONEDNN_RS_SQRT); }
    static Activation abs() { return Activation(ONEDNN_RS_ABS); }

private:
    template <class, class>
    friend class detail::Fusing;

    explicit Activation(onednn_rs_kind kind, double alpha = 0) : Settable(kind) { fields_.alpha = alpha; }

    // Puts this activation in a layer's settings, in place of any other.
    void fuse_into(detail::SettingList &layer) const {
        for (const char *name : {"alpha", "min", "max"}) layer.remove(name);
        layer.set(onednn_rs_integer("activation", fields_.kind), nullptr);
        if (fields_.kind == ONEDNN_RS_LEAKY_RELU || fields_.kind == ONEDNN_RS_ELU) {
            layer.set(onednn_rs_real("alpha", fields_.alpha), nullptr);
        }
        for (size_t place = 0; place < settings_.size(); ++place) layer.set(settings_.data()[place], nullptr);
    }
};

class [[nodiscard]] Prelu : public detail::Settable<Prelu> {
public:
    Prelu() : Settable(ONEDNN_RS_PRELU) {}
};

class [[nodiscard]] Arithmetic : public detail::Settable<Arithmetic> {
public:
    static Arithmetic add() { return Arithmetic(ONEDNN_RS_ADD); }
    static Arithmetic subtract() { return Arithmetic(ONEDNN_RS_SUBTRACT); }
    static Arithmetic multiply() { return Arithmetic(ONEDNN_RS_MULTIPLY); }
    static Arithmetic divide() { return Arithmetic(ONEDNN_RS_DIVIDE); }
    static Arithmetic min() { return Arithmetic(ONEDNN_RS_MIN); }
    static Arithmetic max() { return Arithmetic(ONEDNN_RS_MAX); }

private:
    explicit Arithmetic(onednn_rs_kind kind) : Settable(kind) {}
};

// What a loss makes of its lanes.
enum class Reduction : onednn_rs_reduction {
    mean = ONEDNN_RS_REDUCE_MEAN,
    sum = ONEDNN_RS_REDUCE_SUM,
    none = ONEDNN_RS_REDUCE_NONE,
};

class [[nodiscard]] CrossEntropy : public detail::Settable<CrossEntropy> {
public:
    explicit CrossEntropy(int32_t axis = -1) : Settable(ONEDNN_RS_CROSS_ENTROPY) { fields_.axis = axis; }

    CrossEntropy reduction(Reduction reduction) const { return with("reduction", reduction); }
    CrossEntropy smoothing(double smoothing) const { return with("smoothing", smoothing); }
    CrossEntropy ignoring(int64_t label) const { return with("ignoring", label); }
    CrossEntropy weights(const Tensor &per_class) const { return with("weights", per_class); }
};

class [[nodiscard]] Concat : public detail::Settable<Concat> {
public:
    explicit Concat(int32_t axis) : Concat(ONEDNN_RS_CONCAT, axis) {}
    static Concat stack(int32_t axis) { return Concat(ONEDNN_RS_STACK, axis); }

    // Takes parts of u8 or i8, with one scale for each. This needs the layers.
    Concat quantized(ListRef<Scale> parts) const { return with("x_scale", parts); }
    Concat output(const Scale &scale) const { return with("y_scale", scale); }

private:
    Concat(onednn_rs_kind kind, int32_t axis) : Settable(kind) { fields_.axis = axis; }
};

class [[nodiscard]] Split : public detail::Settable<Split> {
public:
    explicit Split(int32_t axis) : Settable(ONEDNN_RS_SPLIT) { fields_.axis = axis; }
};

class [[nodiscard]] Sum : public detail::Settable<Sum> {
public:
    Sum() : Settable(ONEDNN_RS_SUM) {}
};

class [[nodiscard]] Reorder : public detail::Settable<Reorder> {
public:
    Reorder() : Settable(ONEDNN_RS_REORDER) {}
};

// An operator that is chosen at run time, as an interpreter of graphs does. It is `onednn_rs_op`,
// with a setter for each field and `set` for the list.
//
//     Op(ONEDNN_RS_MAX_POOLING).set("kernel", Dims{3, 3}).forward(x, y.overwrite());
class [[nodiscard]] Op : public detail::Settable<Op> {
public:
    explicit Op(onednn_rs_kind kind) : Settable(kind) {}

    Op set(const std::string &name, const Value &value) const {
        struct Named {
            std::string name;
            Value value;
        };
        const auto kept = std::make_shared<Named>(Named{name, value});
        return with([&](Op &op) { op.settings_.set(value.raw(kept->name.c_str()), kept); });
    }

    Op axis(int32_t axis) const { return field(&onednn_rs_op::axis, axis); }
    Op alpha(double alpha) const { return field(&onednn_rs_op::alpha, alpha); }
    Op temperature(double temperature) const { return field(&onednn_rs_op::temperature, temperature); }
    Op smoothing(double smoothing) const { return field(&onednn_rs_op::smoothing, smoothing); }
    Op reduction(onednn_rs_reduction reduction) const { return field(&onednn_rs_op::reduction, reduction); }
    Op causal(size_t cached = 0) const { return with_causal(cached); }
    Op ignoring(int64_t label) const { return with("ignoring", label); }
    Op bias(const Tensor &bias) const { return with("bias", bias); }
    Op mask(const Tensor &mask) const { return with("mask", mask); }
    Op lengths(const Tensor &lengths) const { return with("lengths", lengths); }
    Op temperatures(const Tensor &per_lane) const { return with("temperatures", per_lane); }

private:
    template <class Field>
    Op field(Field onednn_rs_op::*field, Field value) const {
        return with([&](Op &op) { op.fields_.*field = value; });
    }
};

} // namespace onednn_rs

#endif // ONEDNN_RS_OPERATORS_HPP
