// A library without the layers refuses them, and names the option that brings them.

#include "../cpp/expect.h"

int main() {
    using namespace onednn_rs;
    const Tensor x = Tensor::zeros({2, 2});
    const auto lacks = [](auto call) { return refuses(ONEDNN_RS_UNSUPPORTED, "ONEDNN_RS_LAYERS", call); };
    EXPECT(lacks([&] { (void)Linear().apply({x, x}); }));
    EXPECT(lacks([&] { (void)Activation::hardswish().apply(x); }));
    EXPECT(lacks([&] { PackedWeights{x}; }));
    EXPECT(lacks([&] { (void)Concat(0).quantized(Scale(1, uint8_t{0})).apply(x); }));

    Softmax().plan(Pass::forward, x, x.in_place()).run(x, x.in_place());
    EXPECT(x.to_vector<float>() == std::vector<float>(4, 0.5));
}
