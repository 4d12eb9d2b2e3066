// Tensors, their layouts, and outputs.

#ifndef ONEDNN_RS_TENSOR_HPP
#define ONEDNN_RS_TENSOR_HPP

#include <cstring>
#include <memory>

#include "arguments.hpp"
#include "memory.hpp"

// It stands beside its type, where overload resolution finds it.
constexpr bool operator==(onednn_rs_dl_data_type a, onednn_rs_dl_data_type b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

namespace onednn_rs {

using DataType = onednn_rs_dl_data_type;

template <class Element>
constexpr DataType data_type_of() {
    static_assert(std::is_arithmetic_v<Element>, "name the type: Tensor(data, bf16, shape)");
    constexpr uint8_t code = std::is_same_v<std::remove_cv_t<Element>, bool> ? ONEDNN_RS_DL_BOOL
            : std::is_floating_point_v<Element>                              ? ONEDNN_RS_DL_FLOAT
            : std::is_signed_v<Element>                                      ? ONEDNN_RS_DL_INT
                                                                             : ONEDNN_RS_DL_UINT;
    return {code, 8 * sizeof(Element), 1};
}

inline constexpr DataType f32 = data_type_of<float>();
// C++17 has no types for these, so a `Tensor` is told of them.
inline constexpr DataType bf16{ONEDNN_RS_DL_BFLOAT, 16, 1};
inline constexpr DataType f16{ONEDNN_RS_DL_FLOAT, 16, 1};

// The order in memory of a new tensor, whose dims are [N, C, ...] in either case.
enum class Format { plain, channels_last };

// A tensor without its memory.
class Layout {
public:
    Layout(const Dims &shape, DataType type, Format format = Format::plain) {
        const size_t rank = shape.size();
        const bool moves_channels = format == Format::channels_last && rank > 2;
        const int64_t element_size = std::max(type.bits / 8, 1);
        int64_t stride = 1;
        const auto place = [&](size_t axis) {
            const int64_t dim = shape[axis], step = std::max<int64_t>(dim, 1);
            detail::require(dim >= 0, "invalid shape: expected no negative value");
            detail::require(step <= INT64_MAX / element_size / stride,
                    "invalid shape: expected a tensor that fits in memory");
            raw_.shape[axis] = dim;
            raw_.strides[axis] = stride;
            stride *= step;
        };
        if (moves_channels) place(1);
        for (size_t axis = rank; axis-- > 0;) {
            if (!moves_channels || axis != 1) place(axis);
        }
        const bool is_empty = std::count(shape.begin(), shape.end(), 0) > 0;
        raw_.size = is_empty ? 0 : static_cast<size_t>(stride * element_size);
        raw_.ndim = static_cast<int32_t>(rank);
        raw_.dtype = type;
    }

    // A constructor would make braces ambiguous, since the C struct is an aggregate.
    static Layout from_raw(const onednn_rs_layout &raw) {
        Layout layout({}, raw.dtype);
        layout.raw_ = raw;
        return layout;
    }

    Dims shape() const { return Dims::of(raw_.shape, static_cast<size_t>(raw_.ndim)); }
    Dims strides() const { return Dims::of(raw_.strides, static_cast<size_t>(raw_.ndim)); }
    DataType type() const { return raw_.dtype; }
    // The bytes that a tensor of this layout needs.
    size_t size() const { return raw_.size; }
    const onednn_rs_layout &raw() const { return raw_; }

private:
    onednn_rs_layout raw_{};
};

namespace detail {

template <class Struct, class = void>
inline constexpr bool has_version = false;
template <class Struct>
inline constexpr bool has_version<Struct, std::void_t<decltype(Struct::version)>> = true;

} // namespace detail

class Output;

// Elements with their dims and strides. The constructors view your memory, which must outlive the
// tensor. The functions that make memory give it to the tensor, and its copies and views share it.
class Tensor {
public:
    // Row-major. A tensor of const elements cannot be an output.
    template <class Element>
    Tensor(Element *data, const Dims &shape) : Tensor(data, data_type_of<Element>(), shape) {}

    template <class Element>
    Tensor(Element *data, DataType type, const Dims &shape)
        : shape_(shape), is_const_(std::is_const_v<Element>) {
        void *address = const_cast<std::remove_const_t<Element> *>(data);
        const auto ndim = static_cast<int32_t>(shape.size());
        raw_ = onednn_rs_tensor_init(address, type.code, type.bits, ndim, nullptr);
        raw_.dl.dtype = type;
    }

    Tensor(void *data, const Layout &layout)
        : Tensor(onednn_rs_tensor_with_layout(data, &layout.raw())) {}

    explicit Tensor(const onednn_rs_tensor &raw) : raw_(raw), has_strides_(raw.dl.strides) {
        const size_t ndim = static_cast<size_t>(raw.dl.ndim);
        detail::require(ndim <= Dims::max_rank, "invalid ndim: expected 0 to 12");
        shape_ = Dims::of(raw.dl.shape, ndim);
        if (has_strides_) strides_ = Dims::of(raw.dl.strides, ndim);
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

    // New memory with any contents, for an output that will be overwritten.
    static Tensor empty(const Layout &layout) { return in(detail::allocate(layout.size()), layout); }

    static Tensor empty(const Layout &layout, const Recycler &recycler) {
        return in(recycler.allocate(layout.size()), layout);
    }

    static Tensor zeros(const Layout &layout) {
        const Tensor tensor = empty(layout);
        std::memset(tensor.raw_.dl.data, 0, layout.size());
        return tensor;
    }

    static Tensor zeros(const Dims &shape, DataType type = f32) {
        return zeros(Layout(shape, type));
    }

    // Takes over the elements, which are in row-major order.
    template <class Element>
    static Tensor from_vector(std::vector<Element> values, const Dims &shape) {
        detail::require(Layout(shape, data_type_of<Element>()).size() == values.size() * sizeof(Element),
                "invalid shape: expected as many elements as the vector has");
        const auto owner = std::make_shared<std::vector<Element>>(std::move(values));
        return Tensor(owner->data(), shape).keeping(owner);
    }

    // The same tensor, which keeps `owner` alive for as long as it or a view of it lives.
    [[nodiscard]] Tensor keeping(std::shared_ptr<const void> owner) const {
        detail::require(!owner_, "the tensor owns its memory already");
        Tensor copy = *this;
        copy.owner_ = std::move(owner);
        return copy;
    }

    // The same memory with a stride for each dim, in elements.
    [[nodiscard]] Tensor strided(const Dims &strides) const {
        detail::require(strides.size() == shape_.size(), "invalid strides: expected one for each dim");
        Tensor copy = *this;
        copy.strides_ = strides;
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

    // A view of `len` places along an axis, from `start` on.
    [[nodiscard]] Tensor narrow(int32_t axis, int64_t start, int64_t len) const {
        return view(onednn_rs_narrow, axis, start, len);
    }

    // A view whose axis i is this tensor's `axes[i]`.
    [[nodiscard]] Tensor permute(const Dims &axes) const {
        return view(onednn_rs_permute, axes.begin(), axes.size());
    }

    // A view of the same elements under other dims. It throws if that would take a copy.
    [[nodiscard]] Tensor reshape(const Dims &shape) const {
        return view(onednn_rs_reshape, shape.begin(), shape.size());
    }

    // A copy that owns its memory, in another format or type.
    [[nodiscard]] Tensor to(Format format) const { return to(type(), format); }
    [[nodiscard]] Tensor to(DataType type, Format format = Format::plain) const {
        const Tensor copy = empty(Layout(shape_, type, format));
        copy_to(copy);
        return copy;
    }

    // The elements in row-major order, converted to `Element`.
    template <class Element>
    std::vector<Element> to_vector() const {
        std::vector<Element> values(Layout(shape_, data_type_of<Element>()).size() / sizeof(Element));
        copy_to(Tensor(values.data(), shape_));
        return values;
    }

    const Dims &shape() const { return shape_; }
    DataType type() const { return raw_.dl.dtype; }

    // The first element, which must be an `Element`. Any type may be had as `void`.
    template <class Element = void>
    Element *data() const {
        if constexpr (!std::is_void_v<Element>) {
            detail::require(type() == data_type_of<Element>(), "the elements have another type");
        }
        detail::require(!is_packed_, "packed weights have no address; use `to_vector`");
        detail::require(std::is_const_v<Element> || !is_const_, "the elements are const");
        void *first = static_cast<char *>(raw_.dl.data) + raw_.dl.byte_offset;
        return static_cast<Element *>(first);
    }

    Output overwrite() const;
    Output in_place() const;
    Output accumulate() const;
    Output output(onednn_rs_request request) const;

    // The C struct, which points into this object.
    onednn_rs_tensor raw() const {
        onednn_rs_tensor raw = raw_;
        raw.dl.shape = shape_.begin();
        raw.dl.strides = has_strides_ ? strides_.begin() : nullptr;
        return raw;
    }

private:
    friend class PackedWeights;

    static Tensor in(std::shared_ptr<void> memory, const Layout &layout) {
        Tensor tensor(memory.get(), layout);
        tensor.raw_.dl.byte_offset = 0;
        tensor.owner_ = std::move(memory);
        return tensor;
    }

    template <class Function, class... Arguments>
    Tensor view(Function function, Arguments... arguments) const {
        const onednn_rs_tensor whole = raw();
        onednn_rs_layout layout;
        detail::check(function(&whole, arguments..., &layout));
        Tensor part(whole.dl.data, Layout::from_raw(layout));
        part.raw_.reserved = whole.reserved;
        part.is_const_ = is_const_;
        part.owner_ = owner_;
        return part;
    }

    void copy_to(const Tensor &target) const {
        const onednn_rs_op reorder = onednn_rs_op_init(ONEDNN_RS_REORDER);
        const onednn_rs_tensor x = raw();
        const onednn_rs_output y{target.raw(), ONEDNN_RS_OVERWRITE};
        detail::check(onednn_rs_run(&reorder, ONEDNN_RS_FORWARD, &x, 1, &y, 1));
    }

    onednn_rs_tensor raw_{};
    Dims shape_, strides_;
    std::shared_ptr<const void> owner_;
    bool has_strides_ = false;
    bool is_const_ = false;
    bool is_packed_ = false;
};

// Where a result goes, and how. A `Tensor` makes one.
class Output {
public:
    // A result that nobody needs.
    static Output skip(const Dims &shape) {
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

} // namespace onednn_rs

#endif // ONEDNN_RS_TENSOR_HPP
