// A ResNet with bottleneck blocks, such as microsoft/resnet-50, as a list of plans.
//
//     resnet FOLDER IMAGES [--time]
//
// The folder has a model.safetensors, and IMAGES is such a file with `images` of dims [N, 3, H, W].
// It prints the logits. With --time it reads numbers of runs instead, and prints each one's seconds.

#include <chrono>
#include <fstream>
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>
#include <onednn_rs.hpp>

using namespace onednn_rs;
using Tensors = std::map<std::string, Tensor>;

// The f32 tensors of a file: a length, that much JSON, and then the elements.
Tensors read_safetensors(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    uint64_t length = 0;
    nlohmann::json header;
    if (file.read(reinterpret_cast<char *>(&length), sizeof length)) file >> header;
    Tensors tensors;
    for (const auto &[name, entry] : header.items()) {
        if (entry.value("dtype", "") != "F32") continue;
        const Layout layout(entry.at("shape").get<std::vector<int64_t>>(), f32);
        const Tensor &tensor = tensors.emplace(name, Tensor::empty(layout)).first->second;
        file.seekg(sizeof length + length + entry.at("data_offsets").at(0).get<uint64_t>());
        file.read(static_cast<char *>(tensor.data()), layout.size());
    }
    if (!file || tensors.empty()) throw std::runtime_error("cannot read f32 tensors from " + path);
    return tensors;
}

// Layers that are planned once. Their outputs share a few buffers, which so stay in the cache.
struct Network {
    struct Step {
        Plan plan;
        std::vector<Tensor> inputs;
        Output output;
    };
    std::vector<Step> steps;
    std::vector<Tensor> buffers;

    // `held` has the tensors among the layer's settings, and `kept` those that later layers read.
    Tensor add(const Operator &layer, std::vector<Tensor> inputs, Inputs held = {}, Inputs kept = {}) {
        const Layout layout = layer.output_layouts(Pass::forward, inputs)[0];
        const auto is_free = [&](const Tensor &buffer) {
            const auto is_in_it = [&](const Tensor &it) { return it.raw().dl.data == buffer.data(); };
            const auto uses = [&](Inputs list) { return std::any_of(list.begin(), list.end(), is_in_it); };
            return size_t(buffer.shape()[0]) * 4 >= layout.size() && !uses(inputs) && !uses(held) && !uses(kept);
        };
        auto buffer = std::find_if(buffers.begin(), buffers.end(), is_free);
        if (buffer == buffers.end()) buffer = buffers.insert(buffer, Tensor::zeros(layout.size() / 4));
        const Tensor y(buffer->data(), layout);
        const Plan plan = layer.plan(Pass::forward, inputs, y.overwrite());
        inputs.insert(inputs.end(), held.begin(), held.end());
        steps.push_back({plan, inputs, y.overwrite()});
        return y;
    }

    void run() const {
        for (const Step &step : steps) step.plan.run(step.inputs, step.output);
    }
};

// A convolution's weights and bias, with its batch norm folded in.
struct Filters {
    Tensor w, bias;
};

Filters load(const Tensors &file, const std::string &name) {
    const auto norm = [&](const char *part) { return file.at(name + ".normalization." + part); };
    const Tensor w = file.at(name + ".convolution.weight"), variance = norm("running_var");
    const Tensor zeros = Tensor::zeros(variance.shape()), row = zeros.reshape({1, w.shape()[0]});
    const BatchNorm scaling = BatchNorm(1e-5).scale(norm("weight"));
    return {scaling.apply({w.permute({1, 0, 2, 3}), zeros, variance}).permute({1, 0, 2, 3}),
            scaling.shift(norm("bias")).apply({row, norm("running_mean"), variance}).reshape(zeros.shape())};
}

Convolution with_relu(const Filters &filters) {
    const Convolution padded = Convolution().padding(filters.w.shape()[2] / 2).winograd();
    return padded.bias(filters.bias).activation(Activation::relu());
}

Tensor add_block(Network &net, const Tensors &file, const std::string &name, Tensor x, int stride) {
    const Filters a = load(file, name + "layer.0"), b = load(file, name + "layer.1");
    Filters c = load(file, name + "layer.2");
    Tensor y = net.add(with_relu(a), {x, PackedWeights(a.w)}, a.bias);
    y = net.add(with_relu(b).stride(stride), {y, PackedWeights(b.w)}, b.bias, x);
    if (!file.count(name + "shortcut.convolution.weight")) {
        return net.add(with_relu(c).residual(x), {y, PackedWeights(c.w)}, {c.bias, x});
    }
    // The shortcut's convolution becomes part of the last one, which then reads x beside y.
    const Filters shortcut = load(file, name + "shortcut");
    c = {Concat(1).apply({c.w, shortcut.w}), Sum().apply({c.bias, shortcut.bias})};
    if (stride > 1) x = net.add(Pooling::max({1, 1}).stride(stride), {x}, {}, y);
    return net.add(with_relu(c), {net.add(Concat(1), {y, x}), PackedWeights(c.w)}, c.bias);
}

// Returns the tensor that each run leaves the logits in.
Tensor add_resnet(Network &net, const Tensors &file, const Tensor &images) {
    Tensor x = images.to(Format::channels_last);
    net.steps.push_back({Reorder().plan(Pass::forward, images, x.overwrite()), {images}, x.overwrite()});
    const Filters stem = load(file, "resnet.embedder.embedder");
    x = net.add(with_relu(stem).stride(2), {x, PackedWeights(stem.w)}, stem.bias);
    x = net.add(Pooling::max({3, 3}).stride(2).padding(1), {x});
    const auto name = [](int stage, int block) {
        return "resnet.encoder.stages." + std::to_string(stage) + ".layers." + std::to_string(block) + ".";
    };
    const auto has = [&](const std::string &block) { return file.count(block + "layer.0.convolution.weight"); };
    for (int stage = 0; has(name(stage, 0)); ++stage) {
        for (int block = 0; has(name(stage, block)); ++block) {
            x = add_block(net, file, name(stage, block), x, stage > 0 && block == 0 ? 2 : 1);
        }
    }
    x = net.add(Pooling::global_average(), {x}).reshape({x.shape()[0], x.shape()[1]});
    const Tensor bias = file.at("classifier.1.bias");
    return net.add(Linear().bias(bias), {x, PackedWeights(file.at("classifier.1.weight"))}, bias);
}

int main(int count, char **arguments) try {
    const bool times = count == 4 && arguments[3] == std::string("--time");
    if (count != 3 && !times) throw std::runtime_error("usage: resnet FOLDER IMAGES [--time]");
    Network net;
    const Tensor logits = add_resnet(net, read_safetensors(arguments[1] + std::string("/model.safetensors")),
            read_safetensors(arguments[2]).at("images"));
    net.run();
    for (int runs = 0; times && std::cin >> runs;) {
        const auto start = std::chrono::steady_clock::now();
        while (runs-- > 0) net.run();
        std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << std::endl;
    }
    if (times) return 0;
    for (const float logit : logits.to_vector<float>()) std::cout << logit << '\n';
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
