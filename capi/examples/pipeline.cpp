// One training step of a pipeline that has a oneDNN of its own.
//
//     image -+- convolution - leaky relu -+- concat - log_softmax - loss
//            +- convolution - leaky relu -+
//
// The convolutions are the pipeline's, and the rest is onednn_rs, working on the pipeline's blocked
// memory with no copy. The results are checked against plain loops in double precision.

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>
#include <onednn_rs_dnnl.h>

namespace {

using dnnl::memory;
using onednn_rs::Backend;
using onednn_rs::Tensor;
using Tag = memory::format_tag;
using Values = std::vector<float>;

constexpr int64_t channels = 8, side = 5, pixels = side * side;
constexpr double slope = 0.1;

struct Filters {
    int64_t count, size;
    Values weights;
};

// Twelve channels do not fill their second block of eight, so there is padding to get right.
struct Model {
    Filters first{16, 3, {}}, second{12, 1, {}};
    int64_t classes() const { return first.count + second.count; }
    // Where a pixel's right class lies among the scores, in row-major order.
    int64_t label_at(int64_t pixel) const { return pixel * 5 % classes() * pixels + pixel; }
};

struct Results {
    Values log_probabilities, d_image;
};

// The pipeline's own oneDNN. Its CPU streams run each primitive before they return.
struct Host {
    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream{engine};

    static memory::desc activations(int64_t count, Tag tag = Tag::nChw8c) {
        return {{1, count, side, side}, memory::data_type::f32, tag};
    }

    memory blocked(int64_t count) const { return {activations(count), engine}; }

    memory load(Values values, const memory::desc &desc) {
        memory plain({desc.get_dims(), memory::data_type::f32, Tag::abcd}, engine, values.data());
        memory loaded(desc, engine);
        dnnl::reorder(plain, loaded).execute(stream, plain, loaded);
        stream.wait();
        return loaded;
    }

    Values read(memory blocked) {
        const int64_t count = blocked.get_desc().get_dims()[1];
        Values values(count * pixels);
        memory plain(activations(count, Tag::nchw), engine, values.data());
        dnnl::reorder(blocked, plain).execute(stream, blocked, plain);
        stream.wait();
        return values;
    }
};

class Convolution {
public:
    Convolution(Host &host, const Filters &filters) : host_(host), filters_(filters) {
        const auto source = Host::activations(channels), result = Host::activations(filters.count);
        const memory::desc weights({filters.count, channels, filters.size, filters.size},
                memory::data_type::f32, Tag::any);
        const memory::dims strides{1, 1}, padding(2, filters.size / 2);
        const auto direct = dnnl::algorithm::convolution_direct;
        forward_ = {host.engine, dnnl::prop_kind::forward_training, direct, source, weights, result,
                strides, padding, padding};
        backward_ = {
                host.engine, direct, source, weights, result, strides, padding, padding, forward_};
    }

    memory forward(const memory &x) {
        const memory y = host_.blocked(filters_.count);
        const memory weights = host_.load(filters_.weights, forward_.weights_desc());
        dnnl::convolution_forward(forward_).execute(
                host_.stream, {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, weights}, {DNNL_ARG_DST, y}});
        host_.stream.wait();
        return y;
    }

    memory backward(const memory &dy) {
        const memory dx = host_.blocked(channels);
        const memory weights = host_.load(filters_.weights, backward_.weights_desc());
        dnnl::convolution_backward_data(backward_).execute(host_.stream,
                {{DNNL_ARG_DIFF_DST, dy}, {DNNL_ARG_WEIGHTS, weights}, {DNNL_ARG_DIFF_SRC, dx}});
        host_.stream.wait();
        return dx;
    }

private:
    Host &host_;
    const Filters &filters_;
    dnnl::convolution_forward::primitive_desc forward_;
    dnnl::convolution_backward_data::primitive_desc backward_;
};

Tensor view(const memory &memory) { return onednn_rs::from_dnnl(memory.get()); }

Results train(const Model &model, const Values &pixel_values, const onednn_rs::Context &context) {
    Host host;
    Convolution first(host, model.first), second(host, model.second);
    const auto leaky_relu = onednn_rs::Activation::leaky_relu(slope).context(context);
    const auto concat = onednn_rs::Concat(1).context(context);
    const auto log_softmax = onednn_rs::Softmax::log(1).context(context);

    const memory image = host.load(pixel_values, Host::activations(channels));
    const memory a = first.forward(image), b = second.forward(image);
    const memory scores = host.blocked(model.classes());
    leaky_relu.forward(view(a), view(a).in_place());
    leaky_relu.forward(view(b), view(b).in_place());
    concat.forward({view(a), view(b)}, view(scores).overwrite());
    log_softmax.forward(view(scores), view(scores).in_place());

    // The loss is the sum of -log p(label) over the pixels.
    Values d_loss(model.classes() * pixels);
    for (int64_t pixel = 0; pixel < pixels; ++pixel) d_loss[model.label_at(pixel)] = -1;

    const memory d_scores = host.load(d_loss, scores.get_desc());
    const memory da = host.blocked(model.first.count), db = host.blocked(model.second.count);
    log_softmax.backward_from_output({view(scores), view(d_scores)}, view(d_scores).in_place());
    concat.backward(view(d_scores), {view(da).overwrite(), view(db).overwrite()});
    leaky_relu.backward_from_output({view(a), view(da)}, view(da).in_place());
    leaky_relu.backward_from_output({view(b), view(db)}, view(db).in_place());
    const memory d_image = first.backward(da), d_other = second.backward(db);
    onednn_rs::Sum().context(context).forward(view(d_other), view(d_image).accumulate());

    return {host.read(scores), host.read(d_image)};
}

// One output of a convolution.
double respond(
        const Filters &filters, int64_t filter, const std::vector<double> &image, int64_t pixel) {
    const int64_t size = filters.size, taps = channels * size * size;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = pixel / side + tap / size % size - size / 2;
        const int64_t column = pixel % side + tap % size - size / 2;
        if (row < 0 || row >= side || column < 0 || column >= side) continue;
        const int64_t channel = tap / (size * size);
        sum += filters.weights[filter * taps + tap] * image[channel * pixels + row * side + column];
    }
    return sum;
}

std::vector<double> exact_log_probabilities(const Model &model, const std::vector<double> &image) {
    std::vector<double> scores, sums(pixels);
    for (const Filters *filters : {&model.first, &model.second}) {
        for (int64_t at = 0; at < filters->count * pixels; ++at) {
            const double x = respond(*filters, at / pixels, image, at % pixels);
            scores.push_back(x > 0 ? x : slope * x);
            sums[at % pixels] += std::exp(scores.back());
        }
    }
    for (size_t at = 0; at < scores.size(); ++at) scores[at] -= std::log(sums[at % pixels]);
    return scores;
}

// By central differences, so that it shares no formula with the backward pass.
std::vector<double> exact_gradient(const Model &model, const std::vector<double> &image) {
    const auto loss_after = [&](size_t at, double step) {
        std::vector<double> moved = image;
        moved[at] += step;
        const std::vector<double> scores = exact_log_probabilities(model, moved);
        double loss = 0;
        for (int64_t pixel = 0; pixel < pixels; ++pixel) loss -= scores[model.label_at(pixel)];
        return loss;
    };
    constexpr double step = 1e-6;
    std::vector<double> gradient(image.size());
    for (size_t at = 0; at < image.size(); ++at) {
        gradient[at] = (loss_after(at, step) - loss_after(at, -step)) / (2 * step);
    }
    return gradient;
}

bool agree(const char *name, const Values &found, const std::vector<double> &exact) {
    double worst = 0;
    bool is_close = true;
    for (size_t at = 0; at < exact.size(); ++at) {
        const double error = std::abs(found.at(at) - exact[at]);
        worst = std::max(worst, error);
        is_close &= error < 2e-5;
    }
    std::printf("  %-18s largest error %.1e: %s\n", name, worst, is_close ? "ok" : "WRONG");
    return is_close;
}

} // namespace

int main() {
    std::mt19937 random(1);
    const auto random_values = [&](int64_t count) {
        Values values(count);
        for (float &value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
        return values;
    };
    Model model;
    for (Filters *filters : {&model.first, &model.second}) {
        filters->weights = random_values(filters->count * channels * filters->size * filters->size);
    }
    const Values image = random_values(channels * pixels);
    const std::vector<double> exact_image(image.begin(), image.end());
    const auto log_probabilities = exact_log_probabilities(model, exact_image);
    const auto gradient = exact_gradient(model, exact_image);

    bool is_right = true;
    for (const Backend backend : {Backend::automatic, Backend::onednn}) {
        const auto settings = onednn_rs::ContextSettings().backend(backend);
        std::printf("backend %s\n", backend == Backend::automatic ? "auto" : "onednn");
        const Results results = train(model, image, onednn_rs::Context(settings));
        is_right &= agree("log probabilities", results.log_probabilities, log_probabilities);
        is_right &= agree("image gradient", results.d_image, gradient);
    }
    return is_right ? 0 : 1;
}
