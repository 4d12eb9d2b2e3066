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

void attention_and_the_loss_arrive() {
    Floats y = {0, 8, 5, 0, 8, 2};
    const Tensor scores(y.data(), {2, 3});
    const float bias[] = {2, 0, -9000}, temperature = 4;
    Op(ONEDNN_RS_SOFTMAX).causal(1).bias(Tensor(bias, {1, 3})).temperatures(Tensor(&temperature, {1}))
            .forward(scores, scores.in_place());
    EXPECT(y == Floats{0.5, 0.5, 0, 0.5, 0.5, 0});

    const float one = 1;
    Op(ONEDNN_RS_MAX).forward({scores, Tensor(&one, {})}, scores.in_place());
    EXPECT(y == Floats(6, 1));

    const int64_t labels[] = {1, 7, 0};
    float losses[3];
    const Tensor logits(y.data(), {3, 2});
    Op(ONEDNN_RS_CROSS_ENTROPY).ignoring(7).smoothing(0.5).reduction(ONEDNN_RS_REDUCE_NONE)
            .forward_training({logits, Tensor(labels, {3})},
                    {logits.in_place(), Tensor(losses, {3}).overwrite()});
    EXPECT(y == Floats{0.25, -0.25, 0, 0, -0.25, 0.25} && losses[0] > 0.69f && losses[1] == 0);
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

    shape[0] = 1;
    const DLManagedTensorVersioned managed{{1, 0}, {}, {}, DLPACK_FLAG_BITMASK_READ_ONLY, dl};
    const Tensor fixed = Tensor::from_dlpack(managed);
    reorder.forward(fixed, Tensor(&scalar, {1}).accumulate());
    EXPECT(scalar == 6);
    EXPECT(refuses(invalid, "read-only", [&] { reorder.forward(Tensor(&scalar, {1}), fixed.overwrite()); }));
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
    attention_and_the_loss_arrive();
    layouts_and_types_arrive();
    lists_may_be_long_and_parts_empty_or_skipped();
    an_operator_keeps_its_context();
    mistakes_throw();
}
