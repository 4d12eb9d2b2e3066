// The values that an operator's settings can have.

#ifndef ONEDNN_RS_SETTINGS_HPP
#define ONEDNN_RS_SETTINGS_HPP

#include <cmath>
#include <cstring>

#include "tensor.hpp"

namespace onednn_rs {

// The byte q stands for (q - zero point) * scale. A zero point is a `uint8_t` or an `int8_t`, as
// its tensor is: `Scale(0.5f, uint8_t{128})`.
class Scale {
public:
    template <class Byte>
    Scale(float scale, Byte zero_point) : raw_(onednn_rs_scale_init(code<Byte>(), scale, zero_point)) {}

    // The scale of u8 that covers the numbers from `low` to `high`, and 0.
    static Scale for_range(float low, float high) {
        // In this order, `min` and `max` keep a NaN, which a call then refuses.
        low = std::min(low, 0.0f);
        high = std::max(high, 0.0f);
        const float scale = low == high ? 1 : (high - low) / 255;
        return {scale, static_cast<uint8_t>(std::fmin(std::nearbyint(-low / scale), 255.0f))};
    }

    // A scale and a zero point for each channel.
    template <class Byte>
    static Scale per_channel(std::vector<float> scales, std::vector<Byte> zero_points) {
        detail::require(scales.size() == zero_points.size(),
                "invalid zero points: expected one for each scale");
        struct Arrays {
            std::vector<float> scales;
            std::vector<Byte> zero_points;
        };
        const auto arrays = std::make_shared<Arrays>(Arrays{std::move(scales), std::move(zero_points)});
        Scale scale(0, Byte{0});
        scale.raw_.scales = arrays->scales.data();
        scale.raw_.zero_points = arrays->zero_points.data();
        scale.raw_.channels = arrays->scales.size();
        scale.arrays_ = arrays;
        return scale;
    }

    // A scale for each channel of i8, with no zero points, as weights usually have.
    static Scale symmetric(std::vector<float> scales) {
        const size_t channels = scales.size();
        Scale scale = per_channel(std::move(scales), std::vector<int8_t>(channels));
        scale.raw_.zero_points = nullptr;
        return scale;
    }

    // The C struct, which points into this object.
    onednn_rs_scale raw() const { return raw_; }

private:
    template <class Byte>
    static constexpr uint8_t code() {
        static_assert(std::is_same_v<Byte, uint8_t> || std::is_same_v<Byte, int8_t>,
                "a zero point is a uint8_t or an int8_t");
        return data_type_of<Byte>().code;
    }

    onednn_rs_scale raw_;
    std::shared_ptr<const void> arrays_;
};

// The value of one setting. It keeps whatever its C struct points at, and a number takes no allocation.
class Value {
public:
    template <class Type, std::enable_if_t<std::is_integral_v<Type> || std::is_enum_v<Type>, int> = 0>
    Value(Type integer) : raw_(onednn_rs_integer(nullptr, static_cast<int64_t>(integer))) {}

    Value(double real) : raw_(onednn_rs_real(nullptr, real)) {}

    Value(const Dims &list) {
        if (list.size() == 1) {
            raw_ = onednn_rs_integer(nullptr, list[0]);
        } else {
            raw_ = onednn_rs_integers(nullptr, keep(list).begin(), list.size());
        }
    }

    Value(const Tensor &tensor) {
        struct Held {
            Tensor tensor;
            onednn_rs_tensor raw;
        };
        Held &held = keep(Held{tensor, {}});
        held.raw = held.tensor.raw();
        raw_ = onednn_rs_held(nullptr, &held.raw);
    }

    Value(const Scale &scale) : Value(ListRef<Scale>(scale)) {}

    Value(ListRef<Scale> scales) {
        struct Held {
            std::vector<Scale> scales;
            std::vector<onednn_rs_scale> raw;
        };
        Held &held = keep(Held{{scales.begin(), scales.end()}, {}});
        for (const Scale &scale : held.scales) held.raw.push_back(scale.raw());
        raw_ = onednn_rs_scales(nullptr, held.raw.data(), held.raw.size());
    }

    // The C struct, which points at `name` and into this object.
    onednn_rs_op_setting raw(const char *name) const {
        onednn_rs_op_setting raw = raw_;
        raw.name = name;
        return raw;
    }

    const std::shared_ptr<const void> &kept() const { return kept_; }

private:
    template <class Items>
    Items &keep(Items items) {
        const auto kept = std::make_shared<Items>(std::move(items));
        kept_ = kept;
        return *kept;
    }

    onednn_rs_op_setting raw_;
    std::shared_ptr<const void> kept_;
};

namespace detail {

// The settings of an operator, ready for a call.
class SettingList {
public:
    // Replaces any setting of that name. The name must outlive the list, unless `kept` holds it.
    void set(const onednn_rs_op_setting &setting, std::shared_ptr<const void> kept) {
        const size_t place = find(setting.name);
        require(place < capacity, "invalid settings: no operator has so many");
        raw_[place] = setting;
        kept_[place] = std::move(kept);
        size_ = std::max(size_, place + 1);
    }

    void remove(const char *name) {
        const size_t place = find(name);
        if (place == size_) return;
        --size_;
        raw_[place] = raw_[size_];
        kept_[place].swap(kept_[size_]);
        kept_[size_].reset();
    }

    const onednn_rs_op_setting *data() const { return raw_.data(); }
    size_t size() const { return size_; }

private:
    static constexpr size_t capacity = 16;

    size_t find(const char *name) const {
        size_t place = 0;
        while (place < size_ && std::strcmp(raw_[place].name, name) != 0) ++place;
        return place;
    }

    std::array<onednn_rs_op_setting, capacity> raw_{};
    std::array<std::shared_ptr<const void>, capacity> kept_;
    size_t size_ = 0;
};

} // namespace detail

} // namespace onednn_rs

#endif // ONEDNN_RS_SETTINGS_HPP
