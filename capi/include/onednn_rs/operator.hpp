// What all operators can do, and their plans.

#ifndef ONEDNN_RS_OPERATOR_HPP
#define ONEDNN_RS_OPERATOR_HPP

#include <optional>

#include "context.hpp"
#include "settings.hpp"

namespace onednn_rs {

// Which way to run an operator.
enum class Pass : onednn_rs_pass {
    forward = ONEDNN_RS_FORWARD,
    forward_training = ONEDNN_RS_FORWARD_TRAINING,
    backward = ONEDNN_RS_BACKWARD,
    backward_from_output = ONEDNN_RS_BACKWARD_FROM_OUTPUT,
    backward_data = ONEDNN_RS_BACKWARD_DATA,
    backward_weights = ONEDNN_RS_BACKWARD_WEIGHTS,
};

using Inputs = ListRef<Tensor>;
using Outputs = ListRef<Output>;

// One pass of an operator, prepared for tensors of given types and layouts. Copies share it, and
// threads may run a copy at once.
class Plan {
public:
    // The tensors among the settings that the pass reads, such as a bias, follow the other inputs.
    void run(Inputs inputs, Outputs outputs) const {
        detail::RawList<Tensor> read(inputs);
        detail::RawList<Output> written(outputs);
        detail::check(onednn_rs_plan_run(
                raw(), read.data(), inputs.size(), written.data(), outputs.size()));
    }

    // The code that runs, and why it was chosen.
    std::string implementation() const { return info().implementation; }
    std::string reason() const { return info().reason; }

    // Those two, and what a run copies and needs.
    onednn_rs_plan_info info() const {
        onednn_rs_plan_info info = onednn_rs_plan_info_init();
        detail::check(onednn_rs_plan_describe(raw(), &info));
        return info;
    }

    const onednn_rs_plan *raw() const { return raw_.get(); }

private:
    friend class Operator;

    // The context holds the function of its pool, which the plan may call.
    Plan(onednn_rs_plan *made, const Context &context)
        : raw_(made, [context](auto *it) { onednn_rs_plan_free(it); }) {}

    std::shared_ptr<onednn_rs_plan> raw_;
};

// Any operator with its settings. Each class of operator adds only setters, so it may be stored
// as this one. onednn_rs.h lists the tensors that each pass takes.
class Operator {
public:
    void forward(Inputs inputs, Outputs outputs) const { run(Pass::forward, inputs, outputs); }
    void forward_training(Inputs inputs, Outputs outputs) const {
        run(Pass::forward_training, inputs, outputs);
    }
    void backward(Inputs inputs, Outputs outputs) const { run(Pass::backward, inputs, outputs); }
    void backward_from_output(Inputs inputs, Outputs outputs) const {
        run(Pass::backward_from_output, inputs, outputs);
    }
    void backward_data(Inputs inputs, Outputs outputs) const {
        run(Pass::backward_data, inputs, outputs);
    }
    void backward_weights(Inputs inputs, Outputs outputs) const {
        run(Pass::backward_weights, inputs, outputs);
    }

    void run(Pass pass, Inputs inputs, Outputs outputs) const {
        detail::RawList<Output> written(outputs);
        call(onednn_rs_run, pass, inputs, written.data(), outputs.size());
    }

    // Runs the forward pass into a new tensor.
    [[nodiscard]] Tensor apply(Inputs inputs) const {
        onednn_rs_layout raw;
        size_t count = 1;
        call(onednn_rs_output_layouts, Pass::forward, inputs, &raw, &count);
        detail::require(count == 1, "the operator has several outputs; use `output_layouts` and `forward`");
        const Layout layout = Layout::from_raw(raw);
        Tensor y = recycler_ ? Tensor::empty(layout, *recycler_) : Tensor::empty(layout);
        const onednn_rs_output output{y.raw(), ONEDNN_RS_OVERWRITE};
        call(onednn_rs_run, Pass::forward, inputs, &output, size_t{1});
        return y;
    }

    // A layout for each output of a pass. The inputs are those of the forward pass in any case.
    std::vector<Layout> output_layouts(Pass pass, Inputs forward_inputs) const {
        size_t count = 0;
        call(onednn_rs_output_layouts, pass, forward_inputs, nullptr, &count);
        std::vector<onednn_rs_layout> raw(count);
        call(onednn_rs_output_layouts, pass, forward_inputs, raw.data(), &count);
        std::vector<Layout> layouts;
        std::transform(raw.begin(), raw.end(), std::back_inserter(layouts), Layout::from_raw);
        return layouts;
    }

    // Prepares the call that `run` would make, and writes no output.
    [[nodiscard]] Plan plan(Pass pass, Inputs inputs, Outputs outputs) const {
        detail::RawList<Output> written(outputs);
        onednn_rs_plan *made = nullptr;
        call(onednn_rs_plan_new, pass, inputs, written.data(), outputs.size(), &made);
        return Plan(made, context_);
    }

protected:
    explicit Operator(onednn_rs_kind kind) : fields_(onednn_rs_op_init(kind)) {}

    onednn_rs_op fields_;
    detail::SettingList settings_;
    Context context_ = Context::global();
    std::optional<Recycler> recycler_;

private:
    template <class Function, class... Further>
    void call(Function function, Pass pass, Inputs inputs, Further... further) const {
        onednn_rs_op op = fields_;
        op.context = context_.raw();
        op.settings = settings_.data();
        op.setting_count = settings_.size();
        detail::RawList<Tensor> read(inputs);
        const auto number = static_cast<onednn_rs_pass>(pass);
        detail::check(function(&op, number, read.data(), inputs.size(), further...));
    }
};

namespace detail {

// The base of the class `Self`, whose setters each return a changed copy.
template <class Self>
class Settable : public Operator {
public:
    // The operator keeps the context alive.
    Self context(const Context &context) const {
        return with([&](Settable &copy) { copy.context_ = context; });
    }

    // Makes `apply` take its memory from the recycler.
    Self recycler(const Recycler &recycler) const {
        return with([&](Settable &copy) { copy.recycler_ = recycler; });
    }

protected:
    explicit Settable(onednn_rs_kind kind) : Operator(kind) {}

    template <class Change>
    Self with(Change change) const {
        Self copy = static_cast<const Self &>(*this);
        change(copy);
        return copy;
    }

    // In these three, `name` is a literal.
    void put(const char *name, const Value &value) { settings_.set(value.raw(name), value.kept()); }

    Self with(const char *name, const Value &value) const {
        return with([&](Settable &copy) { copy.put(name, value); });
    }

    Self without(const char *name) const {
        return with([&](Settable &copy) { copy.settings_.remove(name); });
    }

    // A larger number would keep no more keys.
    Self with_causal(size_t cached) const { return with("causal", std::min<size_t>(cached, INT64_MAX)); }
};

} // namespace detail

} // namespace onednn_rs

#endif // ONEDNN_RS_OPERATOR_HPP
