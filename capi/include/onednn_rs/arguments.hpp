// Errors, and the types that lists of arguments convert to.

#ifndef ONEDNN_RS_ARGUMENTS_HPP
#define ONEDNN_RS_ARGUMENTS_HPP

#include <algorithm>
#include <array>
#include <initializer_list>
#include <iterator>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "../onednn_rs.h"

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

template <class Type>
using IfInteger = std::enable_if_t<std::is_integral_v<Type>, int>;

template <class Range>
using ItemOf = std::decay_t<decltype(*std::begin(std::declval<const Range &>()))>;

// Any integer. Braces would refuse to narrow a `size_t` to an `int64_t`.
struct Integer {
    template <class Type, IfInteger<Type> = 0>
    Integer(Type given) : value(static_cast<int64_t>(given)) {}

    int64_t value;
};

} // namespace detail

// A shape, strides or axes: one integer, several in braces, or any range of integers.
class Dims {
public:
    static constexpr size_t max_rank = 12;

    Dims() = default;

    Dims(std::initializer_list<detail::Integer> values) {
        for (const detail::Integer each : values) push_back(each.value);
    }

    template <class Type, detail::IfInteger<Type> = 0>
    Dims(Type only) : Dims({detail::Integer(only)}) {}

    template <class Range, detail::IfInteger<detail::ItemOf<Range>> = 0>
    Dims(const Range &values) {
        for (const auto value : values) push_back(static_cast<int64_t>(value));
    }

    // For an array that has only a pointer.
    static Dims of(const int64_t *first, size_t size) {
        detail::require(size == 0 || first, "invalid shape: got a null pointer");
        Dims dims;
        for (size_t axis = 0; axis < size; ++axis) dims.push_back(first[axis]);
        return dims;
    }

    const int64_t *begin() const { return values_.data(); }
    const int64_t *end() const { return begin() + size_; }
    size_t size() const { return size_; }

    int64_t operator[](size_t axis) const {
        detail::require(axis < size_, "invalid axis: expected one below the rank");
        return values_[axis];
    }

    friend bool operator==(const Dims &a, const Dims &b) {
        return std::equal(a.begin(), a.end(), b.begin(), b.end());
    }
    friend bool operator!=(const Dims &a, const Dims &b) { return !(a == b); }

private:
    void push_back(int64_t value) {
        detail::require(size_ < max_rank, "invalid ndim: expected 0 to 12");
        values_[size_++] = value;
    }

    std::array<int64_t, max_rank> values_{};
    size_t size_ = 0;
};

// An argument that is one item, a list in braces, or a contiguous range such as a vector. It borrows
// them for the call, so it is for parameters only: as a variable made from braces, it would dangle.
template <class Item>
class ListRef {
public:
    ListRef() = default;
    ListRef(const Item &only) : ListRef(&only, 1) {}
    ListRef(const std::initializer_list<Item> &items) : ListRef(items.begin(), items.size()) {}

    template <class Range, std::enable_if_t<std::is_same_v<detail::ItemOf<Range>, Item>, int> = 0>
    ListRef(const Range &items) : ListRef(std::data(items), std::size(items)) {}

    // For any other array. Braces cannot reach it by accident, as they could a constructor.
    static ListRef of(const Item *first, size_t size) { return ListRef(first, size); }

    const Item *begin() const { return first_; }
    const Item *end() const { return first_ + size_; }
    size_t size() const { return size_; }

private:
    template <class Pointer, class = std::enable_if_t<std::is_pointer_v<Pointer>>>
    ListRef(Pointer first, size_t size) : first_(first), size_(size) {}

    const Item *first_ = nullptr;
    size_t size_ = 0;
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

} // namespace onednn_rs

#endif // ONEDNN_RS_ARGUMENTS_HPP
