// The C++ wrapper passes on what it is given, and turns statuses into exceptions.

#include <dlpack/dlpack.h>
#include <onednn_rs.hpp>

#include "expect.h"

namespace {

using namespace onednn_rs;
using Floats = std::vector<float>;
constexpr onednn_rs_status invalid = ONEDNN_RS_INVALID_ARGUMENT;

void parameters_and_requests_arrive() {
    const float x[] = {3, 3, 9}, dy[] = {1, 0, 7};
    const bool keep[] = {true, true, false};
    const int32_t length = 1;
    Floats y(3), dx(3, 10);
    const Tensor input(x, {3, 1}), result(y.data(), {3, 1});
    const Op softmax = Op(ONEDNN_RS_SOFTMAX).axis(0).temperature(0.5);

    softmax.lengths(Tensor(&length, {1})).forward(input, result.overwrite());
    EXPECT(y == Floats{1, 0, 0});
    const Op masked = softmax.mask(Tensor(keep, {3, 1}));
    masked.forward(input, result.overwrite());
    EXPECT(y == Floats{0.5, 0.5, 0});
    const Tensor gradient(dx.data(), {3, 1});
    masked.backward_from_output({result, Tensor(dy, {3, 1})}, gradient.accumulate());
    EXPECT(dx == Floats{10.5, 9.5, 10});

    y = {-4, 0, 4};
    Op(ONEDNN_RS_LEAKY_RELU).alpha(0.25).forward(result, result.in_place());
    EXPECT(y == Floats{-1, 0, 4});
}

void layouts_and_types_arrive() {
    const Op reorder(ONEDNN_RS_REORDER);
    Floats y(4, 9);
    const int8_t small[] = {-1, 2, 3, 4};
    reorder.forward(Tensor(small, {2, 2}).strided({1, 2}), Tensor(y.data(), {2, 2}).overwrite());
    EXPECT(y == Floats{-1, 3, 2, 4});

    const uint8_t bytes[] = {200, 2, 3};
    reorder.forward(Tensor(bytes, {1, 3}), Tensor(y.data(), {1, 3}).blocked(1, 4).overwrite());
    EXPECT(y == Floats{200, 2, 3, 0});

    const uint16_t bits = 0x3f80;
    double scalar = 0;
    reorder.forward(Tensor(&bits, bf16, {}), Tensor(&scalar, {}).overwrite());
    EXPECT(scalar == 1);
    reorder.forward(Tensor(&bits, f16, {}), Tensor(&scalar, {}).overwrite());
    EXPECT(scalar == 1.875);

    int64_t shape[] = {1}, strides[] = {0};
    const DLTensor dl{y.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, strides, 8};
    const Tensor third = Tensor::from_dlpack(dl);
    shape[0] = strides[0] = -1;
    reorder.forward(third, Tensor(&scalar, {1}).overwrite());
    EXPECT(scalar == 3);
}

void lists_may_be_long_and_parts_empty_or_skipped() {
    Floats x(40), y(40);
    std::vector<Tensor> parts{Tensor(x.data(), {0, 1})};
    for (size_t at = 0; at < x.size(); ++at) {
        x[at] = static_cast<float>(at);
        parts.push_back(Tensor(&x[x.size() - 1 - at], {1, 1}));
    }
    const Op concat = Op(ONEDNN_RS_CONCAT).axis(0);
    const Tensor joined(y.data(), std::vector<int64_t>{40, 1});
    concat.forward(parts, joined.overwrite());
    EXPECT(y == Floats(x.rbegin(), x.rend()));

    concat.backward(joined, {Output::skip({38, 1}), Tensor(x.data(), {2, 1}).overwrite()});
    EXPECT(x[0] == 1 && x[1] == 0);
}

void an_operator_keeps_its_context() {
    float value = 1;
    const Tensor x(&value, {});
    std::optional<Context> context{std::in_place};
    const Op relu = Op(ONEDNN_RS_RELU).context(*context);
    const uint64_t global_misses = Context::global().stats().misses;
    relu.forward(x, x.in_place());
    context->clear();
    EXPECT(context->stats().misses == 1 && context->stats().len == 0);
    context.reset();
    relu.forward(x, x.in_place());
    EXPECT(global_misses > 0 && Context::global().stats().misses == global_misses);
}

void mistakes_throw() {
    float values[2] = {};
    const float constants[2] = {};
    const Tensor x(values, {2});
    onednn_rs_settings settings = onednn_rs_settings_init();
    settings.backend = 9;
    EXPECT(refuses(invalid, "backend", [&] { Context{settings}; }));
    const Op softmax = Op(ONEDNN_RS_SOFTMAX).axis(1);
    EXPECT(refuses(invalid, "axis 1", [&] { softmax.forward(x, x.in_place()); }));
    EXPECT(refuses(invalid, "const", [&] { Tensor(constants, {2}).overwrite(); }));
    EXPECT(refuses(invalid, "strides", [&] { (void)x.strided({1, 1}); }));
    EXPECT(refuses(invalid, "ndim", [&] { Tensor(values, std::vector<int64_t>(13, 1)); }));
    EXPECT(refuses(invalid, "ndim", [&] { Tensor{onednn_rs_tensor_from_dlpack(nullptr)}; }));
    const auto shapeless = onednn_rs_tensor_init(values, ONEDNN_RS_DL_FLOAT, 32, 1, nullptr);
    EXPECT(refuses(invalid, "shape", [&] { Tensor{shapeless}; }));
}

} // namespace

int main() {
    parameters_and_requests_arrive();
    layouts_and_types_arrive();
    lists_may_be_long_and_parts_empty_or_skipped();
    an_operator_keeps_its_context();
    mistakes_throw();
}
