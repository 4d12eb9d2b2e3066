// Each class and setter of the wrapper reaches the operator and the setting of its name, and tensors
// and handles keep what they need. It is built with AddressSanitizer, which also looks for leaks.

#include <list>

#include "expect.h"

namespace {

using namespace onednn_rs;
using Floats = std::vector<float>;
constexpr onednn_rs_status invalid = ONEDNN_RS_INVALID_ARGUMENT;

static_assert(std::is_constructible_v<Op, decltype(ONEDNN_RS_SOFTMAX)>);
static_assert(!std::is_constructible_v<Op, decltype(ONEDNN_RS_BACKEND_ONEDNN)>);
static_assert(!std::is_constructible_v<Op, Backend> && !std::is_convertible_v<Backend, Pass>);
static_assert(!std::is_constructible_v<Dims, Floats>);

template <class Element = float>
Tensor of(std::vector<Element> values, const Dims &shape) {
    return Tensor::from_vector(std::move(values), shape);
}

template <class Element = float>
Tensor row(std::initializer_list<std::common_type_t<Element>> values) {
    return of<Element>(values, values.size());
}

bool near(const Tensor &found, const Floats &expected, float tolerance = 1e-3f) {
    const Floats values = found.to_vector<float>();
    const auto is_near = [&](float a, float b) { return std::abs(a - b) <= tolerance; };
    return std::equal(values.begin(), values.end(), expected.begin(), expected.end(), is_near);
}

void shapes_come_from_any_range() {
    const Dims shape{2, 3};
    const int array[] = {2, 3};
    EXPECT(Dims(array) == shape && Dims(std::list<size_t>{2, 3}) == shape);
    EXPECT(Dims(std::array<uint8_t, 2>{2, 3}) == shape && Dims{size_t{2}, 3} == shape);
    EXPECT(refuses(invalid, "negative", [] { Tensor::zeros({2, -1}); }));
    EXPECT(refuses(invalid, "fits in memory", [] { Tensor::zeros({INT64_MAX / 2, 3}); }));
    EXPECT(refuses(invalid, "as many elements", [] { of({1, 2, 3}, {2, 2}); }));
}

void views_share_and_keep_their_memory() {
    const Tensor columns = of({1, 2, 3, 4, 5, 6}, {6}).reshape({2, 3}).narrow(-1, 1, 2);
    const Tensor turned = columns.permute({1, 0});
    EXPECT(turned.shape() == Dims{2, 2} && near(turned, {2, 5, 3, 6}));
    *turned.narrow(0, 1, 1).data<float>() = 9;
    EXPECT(near(columns, {2, 9, 5, 6}));
    EXPECT(refuses(invalid, "", [&] { (void)columns.narrow(0, 1, 2); }));
    EXPECT(refuses(ONEDNN_RS_UNSUPPORTED, "", [&] { (void)turned.reshape(4); }));
    EXPECT(refuses(invalid, "another type", [&] { columns.data<int32_t>(); }));

    const float constants[2] = {};
    EXPECT(refuses(invalid, "const", [&] { Tensor(constants, 2).narrow(0, 0, 1).overwrite(); }));
    const Tensor image = of({1, 2, 3, 4}, {1, 2, 2}).to(Format::channels_last);
    EXPECT(image.data<float>()[1] == 3 && near(image.to(bf16), {1, 2, 3, 4}));
}

void a_recycler_reuses_memory_and_may_go_first() {
    const Tensor small = Tensor::zeros(1 << 15), large = Tensor::zeros(1 << 16);
    std::optional<Recycler> recycler{std::in_place};
    const auto relu = [&](const Tensor &x) { return Activation::relu().recycler(*recycler).apply(x); };
    (void)relu(small);
    const void *first = relu(large).data();
    EXPECT(recycler->size() == 4 << 16);
    const Tensor kept = relu(small), other = relu(small);
    EXPECT(kept.data() == first && other.data() != first && recycler->size() == 0);
    recycler.reset();
    EXPECT(near(kept, Floats(1 << 15)));
}

void operators_arrive() {
    const Tensor x = row({-1, 2}), zeros = Tensor::zeros({2, 2});
    const std::pair<Activation, float> at_minus_one[] = {{Activation::relu(), 0},
            {Activation::leaky_relu(0.5), -0.5}, {Activation::elu(2), -1.26424f},
            {Activation::selu(), -1.11133f}, {Activation::gelu(), -0.15866f},
            {Activation::gelu_tanh(), -0.15881f}, {Activation::sigmoid(), 0.26894f},
            {Activation::log_sigmoid(), -1.31326f}, {Activation::tanh(), -0.76159f},
            {Activation::softplus(), 0.31326f}, {Activation::mish(), -0.30340f},
            {Activation::silu(), -0.26894f}, {Activation::hardswish(), -0.33333f},
            {Activation::hardsigmoid(), 0.33333f}, {Activation::clip(-0.5, 6), -0.5},
            {Activation::exp(), 0.36788f}, {Activation::abs(), 1}};
    EXPECT(near(Activation::log().apply(row({4})), {1.3863f}) && near(Activation::sqrt().apply(row({4})), {2}));
    for (const auto &[activation, y] : at_minus_one) EXPECT(near(activation.apply(row({-1})), {y}, 2e-5f));
    const std::pair<Operator, float> of_six_and_two[] = {{Arithmetic::add(), 8},
            {Arithmetic::subtract(), 4}, {Arithmetic::multiply(), 12}, {Arithmetic::divide(), 3},
            {Arithmetic::min(), 2}, {Arithmetic::max(), 6}, {Sum(), 8}};
    for (const auto &[op, y] : of_six_and_two) EXPECT(near(op.apply({row({6}), row({2})}), {y}));

    EXPECT(near(Prelu().apply({x, row({3})}), {-3, 2}) && near(Reorder().apply(x), {-1, 2}));
    EXPECT(Concat(0).apply({x, x}).shape() == Dims{4} && near(Concat::stack(1).apply({x, x}), {-1, -1, 2, 2}));
    Split(0).forward(x, {Output::skip(1), zeros.reshape(4).narrow(0, 0, 1).overwrite()});
    EXPECT(near(zeros, {2, 0, 0, 0}));
    EXPECT(near(Softmax::log(0).temperature(1.5).temperatures(of({2}, {})).apply(x), {-1.3133f, -0.3133f}));
    EXPECT(near(Softmax().causal().bias(of({-2, 0}, {1, 2})).apply(zeros), {1, 0, 0.1192f, 0.8808f}));
    EXPECT(near(Softmax().mask(row<uint8_t>({0, 1})).apply(x), {0, 1}));
    EXPECT(near(Softmax().lengths(of<int32_t>({1}, {})).apply(x), {1, 0}));
    const auto loss = CrossEntropy(1).ignoring(7).smoothing(0.5).reduction(Reduction::none);
    EXPECT(near(loss.apply({zeros, row<int64_t>({0, 7})}), {0.6269f, 0}));
    EXPECT(near(loss.weights(row({2, 0})).apply({zeros, row<int64_t>({0, 7})}), {0.1904f, 0}));
}

void products_arrive() {
    const Tensor x = of({1, 2}, {1, 2}), w = of({1, 0, -3, 1}, {2, 2}), bias = row({1, -1});
    EXPECT(near(Matmul().apply({x, w}), {-5, 2}));
    const Linear leaky = Linear().bias(bias).residual(x).activation(Activation::leaky_relu(0.5));
    EXPECT(near(leaky.bias(row({1, -3})).apply({x, PackedWeights(w)}), {3, -1}));
    EXPECT(near(leaky.activation(Activation::relu()).apply({x, w}), {3, 0}));
    const Linear clipped = leaky.activation(Activation::clip(0.5, 2));
    EXPECT(near(clipped.apply({x, w}), {2, 0.5}) && near(clipped.activation(Activation::abs()).apply({x, w}), {3, 0}));

    const std::vector<Layout> layouts = Linear().output_layouts(Pass::backward_weights, {x, w});
    const Tensor dw = Tensor::empty(layouts.at(0)), db = Tensor::empty(layouts.at(1));
    Linear().backward_weights({x, x}, {dw.overwrite(), db.overwrite()});
    const Tensor dx = Tensor::zeros(x.shape());
    Linear().backward_data({x, w}, dx.overwrite());
    EXPECT(near(dw, {1, 2, 2, 4}) && near(db, {1, 2}) && near(dx, {-5, 2}));

    const auto window = Convolution().stride(2).padding(1).end_padding(0).dilation(2).groups(2);
    const Tensor signal = of({1, 2, 3, 4, 5, 6, 7, 8}, {1, 2, 4});
    EXPECT(near(window.apply({signal, of({10, 1, 1, 0}, {2, 1, 2})}), {2, 24, 0, 6}));
    EXPECT(near(Pooling::max(3).stride(3).ceil_mode().apply(signal), {3, 4, 7, 8}));
    EXPECT(near(Pooling::average(3).stride(3).padding(1).exclude_padding().apply(signal), {1.5, 3.5, 5.5, 7.5}));
    EXPECT(near(Pooling::global_max().apply(signal), {4, 8}));
    EXPECT(near(Pooling::global_average().apply(signal), {2.5, 6.5}));
}

void norms_and_reductions_arrive() {
    const Tensor x = of({1, 3}, {1, 2}), scale = row({2, 4}), shift = row({10, 20});
    const auto batch = BatchNorm(3).scale(scale).shift(shift).frozen();
    EXPECT(near(batch.apply({x, row({0, 1}), row({1, 1})}), {11, 24}));
    EXPECT(near(LayerNorm(3).scale(scale).shift(shift).apply(x), {9, 22}));
    EXPECT(near(RmsNorm(11).scale(scale).apply(x), {0.5, 3}));
    const Tensor column = x.reshape({2, 1});
    EXPECT(near(LayerNorm(3).last_axes(2).apply(column), {-0.5, 0.5}));
    EXPECT(near(RmsNorm(11).last_axes(2).apply(column), {0.25, 0.75}));
    EXPECT(near(Reduce::sum({0, 1}).apply(x), {4}) && near(Reduce::mean(-1).apply(x), {2}));
    EXPECT(near(Reduce::max(1).apply(x), {3}) && near(Reduce::min(1).apply(x), {1}));
    EXPECT(Reduce::min(1).keep_dims().apply(x).shape() == Dims{1, 1});
}

void layers_for_images_arrive() {
    const Tensor x = of({1, 3}, {1, 1, 2}), five = of({4, 1, 5, 2, 3}, {1, 1, 5});
    const auto doubling = TransposedConvolution().stride(2).padding(1).output_padding(1).bias(row({-10}));
    const Tensor w = of({1, 2, 4}, {1, 1, 3});
    EXPECT(near(doubling.groups(1).activation(Activation::abs()).apply({x, w}), {8, 3, 4, 2}));

    EXPECT(near(Resize::nearest(2).apply(five), {4, 5}) && near(Resize::nearest_exact(2).apply(five), {1, 2}));
    EXPECT(near(Resize::linear(4).apply(x), {1, 1.5, 2.5, 3}));
    EXPECT(near(Resize::linear(5).align_corners().apply(x), {1, 1.5, 2, 2.5, 3}));
    EXPECT(near(Pad::constant({1, -1}, 7).apply(x), {7, 1}) && near(Pad::reflect({1, 0}).apply(x), {3, 1, 3}));
    EXPECT(near(Pad::replicate({1, 0}).apply(x), {1, 1, 3}));
    EXPECT(near(Select().apply({row<uint8_t>({0, 1}), x, of({9}, {})}), {9, 3}));

    EXPECT(near(Pooling::adaptive_average(3).apply(five), {2.5, 2.6667f, 2.5}));
    const Tensor y = Tensor::zeros({1, 1, 3}), indices = of<int32_t>({0, 0, 0}, y.shape());
    Pooling::adaptive_max(3).with_indices().forward(five, {y.overwrite(), indices.overwrite()});
    EXPECT(near(y, {4, 5, 3}) && near(indices, {0, 2, 4}));

    const auto norm = GroupNorm(1, 3).scale(row({2, 4})).shift(row({10, 20}));
    EXPECT(near(norm.apply(x.reshape({1, 2})), {9, 22}) && near(GroupNorm::instance(3).apply(x), {-0.5, 0.5}));
    EXPECT(near(Reduce::l1(0).apply(row({-3, 4})), {7}) && near(Reduce::l2(0).apply(row({-3, 4})), {5}));
    EXPECT(near(Reduce::log_sum_exp(-1).apply(x), {3.1269f}));
}

void transformers_arrive() {
    const Tensor q = of({1}, {1, 1, 1, 1}), k = of({0, 1, 0}, {1, 1, 3, 1}), v = of({0, 4, 8}, {1, 1, 3, 1});
    const auto attends = [&](const Attention &attention, float y) { return near(attention.apply({q, k, v}), {y}); };
    EXPECT(attends(Attention().scale(std::log(3)).causal(1), 3));
    EXPECT(attends(Attention().lengths(row<int32_t>({1})), 0));
    EXPECT(attends(Attention().mask(of<uint8_t>({0, 0, 1}, {1, 1, 1, 3})), 8));
    EXPECT(attends(Attention().bias(of({0, -1, -99}, {1, 1, 1, 3})), 2));

    const auto [cos, sin] = Rotary::tables(1, 1, 4, 100);
    const Tensor x = of({1, 1, 0, 0}, {1, 4});
    EXPECT(near(Rotary::halves().apply({x, cos, sin}), {0.5403f, 0.9950f, 0.8415f, 0.0998f}));
    EXPECT(near(Rotary::interleaved().apply({x, cos, sin}), {-0.3012f, 1.3818f, 0, 0}));

    const Tensor table = of({5, 1, 2, 7}, {2, 2});
    EXPECT(near(Embedding().apply({row<int64_t>({1}), table}), {2, 7}));
    EXPECT(ArgMax(0).keep_dims().apply(table).shape() == Dims{1, 2} && near(ArgMax().apply(table), {0, 1}));
    const Tensor least = Tensor::zeros({1, 2});
    TopK(1, 0).smallest().forward(table, {least.overwrite(), Output::skip({1, 2})});
    EXPECT(near(least, {2, 1}));
    EXPECT(refuses(invalid, "several outputs", [&] { (void)TopK(1).apply(table); }));

    const auto dropped = [](uint64_t seed) { return Dropout(0.5, seed).apply(of(Floats(64, 1), 64)).to_vector<float>(); };
    const Floats first = dropped(UINT64_MAX);
    EXPECT(first == dropped(UINT64_MAX) && first != dropped(1) && std::count(first.begin(), first.end(), 2.0f) > 16);
}

void low_precision_arrives() {
    const Scale halves(0.5, uint8_t{128}), of_w = Scale::symmetric({1, 2});
    const Tensor x = Quantize(halves).apply(of({-1, 1.5}, {1, 2})), w = of<int8_t>({1, 0, 1, 2}, {2, 2});
    EXPECT(x.type() == data_type_of<uint8_t>() && near(x, {126, 131}));
    EXPECT(near(Dequantize(of_w).axis(0).apply(w), {1, 0, 2, 4}));
    EXPECT(near(Quantize(Scale::per_channel<uint8_t>({1, 2}, {0, 9})).axis(0).apply(row({4, 4})), {4, 11}));
    EXPECT(near(Quantize(Scale::for_range(-10, 500)).apply(row({-10, 4})), {0, 7}));

    const Linear linear = Linear().quantized(halves, of_w).residual(x, halves);
    EXPECT(near(linear.apply({x, w}), {-2, 5.5}) && near(linear.output(halves).apply({x, w}), {124, 139}));
    EXPECT(near(linear.residual(of({1, 1}, {1, 2})).apply({x, w}), {0, 5}));
    const Scale units(1, int8_t{0});
    EXPECT(near(Pooling::global_max().quantized(halves).output(units).apply(x.reshape({1, 1, 2})), {2}));
    EXPECT(near(Concat(0).quantized({halves, units}).output(halves).apply({x, w}), {126, 131, 130, 128, 130, 132}));

    const Tensor floats = of(Floats(64, 0.25), {1, 64});
    const PackedWeights bytes(floats, Quantization::int8), nibbles(floats, Quantization::int4);
    EXPECT(nibbles.size() < bytes.size() && near(Linear().apply({floats, nibbles}), {4}, 0.05f));
    const Tensor values = of<uint8_t>({10, 4}, {2, 1}), eight = row<uint8_t>({8});
    EXPECT(near(PackedWeights::from_int8(values, row({0.5}), eight), {1, -2}));
    EXPECT(near(PackedWeights::from_int4(values, 32, row({2}), eight), {4, -8}));
    EXPECT(refuses(invalid, "no address", [&] { bytes.data(); }));
}

void a_plan_outlives_what_it_was_made_from() {
    const Tensor x = of({1, 2}, {1, 2}), w = PackedWeights(of({3, 4}, {1, 2})), y = Tensor::zeros({1, 1});
    const Plan plan = Linear().bias(row({0})).context(Context()).plan(Pass::forward, {x, w}, y.accumulate());
    for (const float bias : {100.0f, 200.0f}) plan.run({x, w, row({bias})}, y.accumulate());
    EXPECT(near(y, {322}) && !plan.implementation().empty() && plan.reason() != plan.implementation());
    EXPECT(refuses(invalid, "(x, w, bias)", [&] { plan.run({x, w}, y.accumulate()); }));
}

void winograd_s_method_runs_only_on_request() {
    const Tensor x = Tensor::zeros(Layout({1, 64, 56, 56}, f32, Format::channels_last)), y = x.to(Format::channels_last);
    const auto takes_it = [&](const Convolution &layer) {
        const PackedWeights w(Tensor::zeros({64, 64, 3, 3}));
        const Plan plan = layer.padding(1).plan(Pass::forward, {x, w}, y.overwrite());
        return plan.reason().find("Winograd") != std::string::npos;
    };
    EXPECT(takes_it(Convolution().winograd()) && !takes_it(Convolution()));
}

void an_operator_may_be_chosen_at_run_time() {
    const Op pooling = Op(ONEDNN_RS_MAX_POOLING).set(std::string("kernel"), Dims{1, 2});
    const Tensor x = of({1, 2}, {1, 1, 1, 2});
    EXPECT(near(pooling.apply(x), {2}));
    EXPECT(refuses(invalid, "\"strides\"", [&] { (void)pooling.set("strides", 2).apply(x); }));
}

} // namespace

int main() {
    shapes_come_from_any_range();
    views_share_and_keep_their_memory();
    a_recycler_reuses_memory_and_may_go_first();
    operators_arrive();
    products_arrive();
    norms_and_reductions_arrive();
    layers_for_images_arrive();
    transformers_arrive();
    low_precision_arrives();
    a_plan_outlives_what_it_was_made_from();
    winograd_s_method_runs_only_on_request();
    an_operator_may_be_chosen_at_run_time();
}
