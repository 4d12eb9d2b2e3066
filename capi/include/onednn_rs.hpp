// A C++17 wrapper of onednn_rs.h: it frees what it makes, and throws `Error` for a status.
// The manual is docs/cpp.md.

#ifndef ONEDNN_RS_HPP
#define ONEDNN_RS_HPP

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "onednn_rs.h"

namespace onednn_rs {

// A call that was refused.
class Error : public std::runtime_error {
public:
    Error(onednn_rs_status status, const std::string &message)
        : std::runtime_error(message), status_(status) {}

    onednn_rs_status status() const noexcept { return status_; }

private:
    onednn_rs_status status_;
};

namespace detail {

inline void check(onednn_rs_status status) {
    if (status != ONEDNN_RS_OK) throw Error(status, onednn_rs_last_error());
}

inline void require(bool condition, const char *message) {
    if (!condition) throw Error(ONEDNN_RS_INVALID_ARGUMENT, message);
}

template <class Struct, class = void>
inline constexpr bool has_version = false;
template <class Struct>
inline constexpr bool has_version<Struct, std::void_t<decltype(Struct::version)>> = true;

} // namespace detail

// An argument that is one item, a list in braces or a vector. It borrows them for the call,
// so it is for parameters only: as a variable made from braces, it would dangle.
template <class Item>
class ListRef {
public:
    ListRef(const Item &only) : ListRef(&only, 1) {}
    ListRef(const std::initializer_list<Item> &items) : ListRef(items.begin(), items.size()) {}
    ListRef(const std::vector<Item> &items) : ListRef(items.data(), items.size()) {}

    // For any other array. Braces cannot reach it by accident, as they could a constructor.
    static ListRef of(const Item *first, size_t size) { return ListRef(first, size); }

    const Item *begin() const { return first_; }
    const Item *end() const { return first_ + size_; }
    size_t size() const { return size_; }

private:
    template <class Pointer, class = std::enable_if_t<std::is_pointer_v<Pointer>>>
    ListRef(Pointer first, size_t size) : first_(first), size_(size) {}

    const Item *first_;
    size_t size_;
};

using DimsRef = ListRef<int64_t>;
using DataType = onednn_rs_dl_data_type;

// C++17 has no types for these, so a `Tensor` is told of them.
inline constexpr DataType bf16{ONEDNN_RS_DL_BFLOAT, 16, 1};
inline constexpr DataType f16{ONEDNN_RS_DL_FLOAT, 16, 1};

template <class Element>
constexpr DataType data_type_of() {
    static_assert(std::is_arithmetic_v<Element>, "name the type: Tensor(data, bf16, shape)");
    constexpr uint8_t code = std::is_same_v<std::remove_cv_t<Element>, bool> ? ONEDNN_RS_DL_BOOL
            : std::is_floating_point_v<Element>                              ? ONEDNN_RS_DL_FLOAT
            : std::is_signed_v<Element>                                      ? ONEDNN_RS_DL_INT
                                                                             : ONEDNN_RS_DL_UINT;
    return {code, 8 * sizeof(Element), 1};
}

class Output;

// A view of your memory. It holds its own dims and strides, so only the elements must outlive it.
class Tensor {
public:
    // Row-major. A tensor of const elements cannot be an output.
    template <class Element>
    Tensor(Element *data, DimsRef shape) : Tensor(data, data_type_of<Element>(), shape) {}

    template <class Element>
    Tensor(Element *data, DataType type, DimsRef shape) : is_const_(std::is_const_v<Element>) {
        void *address = const_cast<std::remove_const_t<Element> *>(data);
        raw_ = onednn_rs_tensor_init(address, type.code, type.bits, rank(shape.size()), nullptr);
        raw_.dl.dtype = type;
        std::copy(shape.begin(), shape.end(), shape_.begin());
    }

    explicit Tensor(const onednn_rs_tensor &raw) : raw_(raw) {
        const size_t ndim = static_cast<size_t>(raw.dl.ndim);
        detail::require(rank(ndim) == 0 || raw.dl.shape, "invalid shape: got a null pointer");
        std::copy_n(raw.dl.shape, ndim, shape_.begin());
        if (raw.dl.strides) *this = strided(DimsRef::of(raw.dl.strides, ndim));
    }

    // Takes a `DLTensor` from any version of dlpack.h, or a `DLManagedTensorVersioned`.
    template <class DLTensor>
    static Tensor from_dlpack(const DLTensor &dl) {
        if constexpr (detail::has_version<DLTensor>) {
            onednn_rs_tensor raw;
            detail::check(onednn_rs_tensor_from_dlpack_versioned(&dl, &raw));
            return Tensor(raw);
        } else {
            static_assert(sizeof dl == sizeof(onednn_rs_dl_tensor) && sizeof dl.byte_offset == 8,
                    "pass a DLTensor, such as managed->dl_tensor");
            return Tensor(onednn_rs_tensor_from_dlpack(&dl));
        }
    }

    // The same memory with a stride for each dim, in elements.
    [[nodiscard]] Tensor strided(DimsRef strides) const {
        detail::require(rank(strides.size()) == raw_.dl.ndim,
                "invalid strides: expected one for each dim");
        Tensor copy = *this;
        std::copy(strides.begin(), strides.end(), copy.strides_.begin());
        copy.has_strides_ = true;
        return copy;
    }

    // The same memory with one axis in blocks: `blocked(1, 8)` is oneDNN's nChw8c.
    [[nodiscard]] Tensor blocked(int32_t axis, int32_t size) const {
        Tensor copy = *this;
        copy.raw_.block_axis = axis;
        copy.raw_.block_size = size;
        return copy;
    }

    Output overwrite() const;
    Output in_place() const;
    Output accumulate() const;
    Output output(onednn_rs_request request) const;

    // The C struct, which points into this object.
    onednn_rs_tensor raw() const {
        onednn_rs_tensor raw = raw_;
        raw.dl.shape = shape_.data();
        raw.dl.strides = has_strides_ ? strides_.data() : nullptr;
        return raw;
    }

private:
    static constexpr size_t max_rank = 12;

    static int32_t rank(size_t count) {
        detail::require(count <= max_rank, "invalid ndim: expected 0 to 12");
        return static_cast<int32_t>(count);
    }

    onednn_rs_tensor raw_{};
    std::array<int64_t, max_rank> shape_{}, strides_{};
    bool has_strides_ = false;
    bool is_const_ = false;
};

// Where a result goes, and how. A `Tensor` makes one.
class Output {
public:
    // A result that nobody needs.
    static Output skip(DimsRef shape) {
        return Tensor(static_cast<float *>(nullptr), shape).output(ONEDNN_RS_SKIP);
    }

    // The C struct, which points into this object.
    onednn_rs_output raw() const { return {tensor_.raw(), request_}; }

private:
    friend class Tensor;
    Output(const Tensor &tensor, onednn_rs_request request) : tensor_(tensor), request_(request) {}

    Tensor tensor_;
    onednn_rs_request request_;
};

inline Output Tensor::overwrite() const { return output(ONEDNN_RS_OVERWRITE); }
inline Output Tensor::in_place() const { return output(ONEDNN_RS_IN_PLACE); }
inline Output Tensor::accumulate() const { return output(ONEDNN_RS_ACCUMULATE); }

inline Output Tensor::output(onednn_rs_request request) const {
    detail::require(!is_const_ || request == ONEDNN_RS_SKIP, "an output cannot be const");
    return Output(*this, request);
}

// A backend, a thread count and a cache of plans. Copies share them, and threads may share a copy.
class Context {
public:
    explicit Context(const onednn_rs_settings &settings = onednn_rs_settings_init()) {
        onednn_rs_context *made = nullptr;
        detail::check(onednn_rs_context_new(&settings, &made));
        raw_.reset(made, onednn_rs_context_free);
    }

    // The one that operators use unless they are given another.
    static Context global() { return Context(nullptr); }

    onednn_rs_stats stats() const {
        onednn_rs_stats stats = onednn_rs_stats_init();
        detail::check(onednn_rs_context_stats(raw(), &stats));
        return stats;
    }

    void clear() const { detail::check(onednn_rs_context_clear(raw())); }

    const onednn_rs_context *raw() const { return raw_.get(); }

private:
    explicit Context(std::nullptr_t) {}

    std::shared_ptr<onednn_rs_context> raw_;
};

namespace detail {

// The C structs of a list. A short one takes no allocation.
template <class Item>
class RawList {
public:
    using Raw = decltype(std::declval<Item>().raw());

    explicit RawList(ListRef<Item> items) : many_(items.size() > few_.size() ? items.size() : 0) {
        std::transform(items.begin(), items.end(), data(), [](auto &item) { return item.raw(); });
    }

    Raw *data() { return many_.empty() ? few_.data() : many_.data(); }

private:
    std::array<Raw, 16> few_;
    std::vector<Raw> many_;
};

} // namespace detail

// An operator with its parameters. `onednn_rs_run` lists the tensors that each pass takes.
//
//     Op(ONEDNN_RS_SOFTMAX).axis(1).temperature(0.7).forward(x, y.overwrite());
class [[nodiscard]] Op {
public:
    explicit Op(onednn_rs_kind kind) : raw_(onednn_rs_op_init(kind)) {}

    Op axis(int32_t axis) const {
        return with([&](Op &op) { op.raw_.axis = axis; });
    }
    Op alpha(double alpha) const {
        return with([&](Op &op) { op.raw_.alpha = alpha; });
    }
    Op temperature(double temperature) const {
        return with([&](Op &op) { op.raw_.temperature = temperature; });
    }
    Op mask(const Tensor &mask) const {
        return with([&](Op &op) { op.mask_ = mask; });
    }
    Op lengths(const Tensor &lengths) const {
        return with([&](Op &op) { op.lengths_ = lengths; });
    }
    Op bias(const Tensor &bias) const {
        return with([&](Op &op) { op.bias_ = bias; });
    }
    Op temperatures(const Tensor &temperatures) const {
        return with([&](Op &op) { op.temperatures_ = temperatures; });
    }
    Op causal(size_t offset = 0) const {
        return with([&](Op &op) {
            op.raw_.is_causal = 1;
            op.raw_.causal_offset = offset;
        });
    }
    Op reduction(onednn_rs_reduction reduction) const {
        return with([&](Op &op) { op.raw_.reduction = reduction; });
    }
    Op smoothing(double smoothing) const {
        return with([&](Op &op) { op.raw_.smoothing = smoothing; });
    }
    Op ignoring(int64_t label) const {
        return with([&](Op &op) { op.ignored_label_ = label; });
    }
    // The operator keeps the context alive.
    Op context(const Context &context) const {
        return with([&](Op &op) { op.context_ = context; });
    }

    void forward(ListRef<Tensor> inputs, ListRef<Output> outputs) const {
        run(ONEDNN_RS_FORWARD, inputs, outputs);
    }
    void forward_training(ListRef<Tensor> inputs, ListRef<Output> outputs) const {
        run(ONEDNN_RS_FORWARD_TRAINING, inputs, outputs);
    }
    void backward(ListRef<Tensor> inputs, ListRef<Output> outputs) const {
        run(ONEDNN_RS_BACKWARD, inputs, outputs);
    }
    void backward_from_output(ListRef<Tensor> inputs, ListRef<Output> outputs) const {
        run(ONEDNN_RS_BACKWARD_FROM_OUTPUT, inputs, outputs);
    }

    void run(onednn_rs_pass pass, ListRef<Tensor> inputs, ListRef<Output> outputs) const {
        onednn_rs_op op = raw_;
        onednn_rs_tensor mask, lengths, bias, temperatures;
        if (mask_) op.mask = &(mask = mask_->raw());
        if (lengths_) op.lengths = &(lengths = lengths_->raw());
        if (bias_) op.bias = &(bias = bias_->raw());
        if (temperatures_) op.temperatures = &(temperatures = temperatures_->raw());
        if (ignored_label_) op.ignored_label = &*ignored_label_;
        op.context = context_.raw();
        detail::RawList<Tensor> read(inputs);
        detail::RawList<Output> written(outputs);
        detail::check(onednn_rs_run(
                &op, pass, read.data(), inputs.size(), written.data(), outputs.size()));
    }

private:
    template <class Change>
    Op with(Change change) const {
        Op copy = *this;
        change(copy);
        return copy;
    }

    onednn_rs_op raw_;
    std::optional<Tensor> mask_, lengths_, bias_, temperatures_;
    std::optional<int64_t> ignored_label_;
    Context context_ = Context::global();
};

} // namespace onednn_rs

#endif // ONEDNN_RS_HPP
