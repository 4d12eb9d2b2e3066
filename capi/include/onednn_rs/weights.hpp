// Weights that are laid out for the CPU once.

#ifndef ONEDNN_RS_WEIGHTS_HPP
#define ONEDNN_RS_WEIGHTS_HPP

#include "tensor.hpp"

namespace onednn_rs {

// How many bits each weight of a linear layer keeps.
enum class Quantization : onednn_rs_quantization {
    none = ONEDNN_RS_UNQUANTIZED,
    int8 = ONEDNN_RS_INT8,
    int4 = ONEDNN_RS_INT4,
};

// A copy of some weights, which takes the layout of the layer that uses it, and stands wherever a
// tensor is read. Copies share it, and threads may share a copy.
class PackedWeights : public Tensor {
public:
    explicit PackedWeights(const Tensor &values, Quantization quantization = Quantization::none)
        : PackedWeights(pack(values.raw(), quantization)) {}

    // These take weights that are quantised already, as `onednn_rs_weights_import` describes them.
    static PackedWeights from_int8(const Tensor &values, const Tensor &scales, const Tensor &zero_points) {
        return PackedWeights(adopt(values.raw(), scales.raw(), zero_points.raw(), ONEDNN_RS_INT8, 0));
    }
    static PackedWeights from_int4(
            const Tensor &values, size_t group, const Tensor &scales, const Tensor &zero_points) {
        return PackedWeights(adopt(values.raw(), scales.raw(), zero_points.raw(), ONEDNN_RS_INT4, group));
    }

    // The bytes that the weights take now.
    size_t size() const {
        size_t bytes = 0;
        detail::check(onednn_rs_weights_size(handle_.get(), &bytes));
        return bytes;
    }

private:
    using Handle = std::shared_ptr<onednn_rs_weights>;

    explicit PackedWeights(const Handle &handle) : Tensor(tensor_of(handle)), handle_(handle) {
        owner_ = handle;
        is_packed_ = true;
    }

    static Handle pack(const onednn_rs_tensor &values, Quantization quantization) {
        onednn_rs_weights *made = nullptr;
        const auto bits = static_cast<onednn_rs_quantization>(quantization);
        detail::check(onednn_rs_weights_new(&values, bits, &made));
        return {made, onednn_rs_weights_free};
    }

    static Handle adopt(const onednn_rs_tensor &values, const onednn_rs_tensor &scales,
            const onednn_rs_tensor &zero_points, onednn_rs_quantization bits, size_t group) {
        onednn_rs_weights *made = nullptr;
        detail::check(onednn_rs_weights_import(&values, &scales, &zero_points, bits, group, &made));
        return {made, onednn_rs_weights_free};
    }

    static onednn_rs_tensor tensor_of(const Handle &handle) {
        onednn_rs_tensor tensor;
        detail::check(onednn_rs_weights_tensor(handle.get(), &tensor));
        return tensor;
    }

    Handle handle_;
};

} // namespace onednn_rs

#endif // ONEDNN_RS_WEIGHTS_HPP
