// Contexts: a backend, threads, and a cache of plans.

#ifndef ONEDNN_RS_CONTEXT_HPP
#define ONEDNN_RS_CONTEXT_HPP

#include <functional>
#include <memory>

#include "arguments.hpp"

namespace onednn_rs {

// Who runs the operators.
enum class Backend : onednn_rs_backend {
    automatic = ONEDNN_RS_BACKEND_AUTO,
    onednn = ONEDNN_RS_BACKEND_ONEDNN,
    native = ONEDNN_RS_BACKEND_NATIVE,
};

// Queues a task on your pool, which must call it exactly once, at any later time. To refuse a task,
// throw. It must not call this library.
using Submit = std::function<void(std::function<void()>)>;

// What a context is made from: `Context(ContextSettings().threads(4))`.
class [[nodiscard]] ContextSettings {
public:
    ContextSettings(const onednn_rs_settings &raw = onednn_rs_settings_init()) : raw_(raw) {}

    ContextSettings backend(Backend backend) const {
        return with(&onednn_rs_settings::backend, static_cast<onednn_rs_backend>(backend));
    }
    ContextSettings threads(uint32_t count) const {
        return with(&onednn_rs_settings::threads, count);
    }
    ContextSettings cache_capacity(size_t plans) const {
        return with(&onednn_rs_settings::cache_capacity, plans);
    }

    // Runs on your pool in place of the library's workers. `count` includes the calling thread.
    ContextSettings pool(uint32_t count, Submit submit) const {
        detail::require(static_cast<bool>(submit), "invalid pool: got an empty function");
        ContextSettings copy = threads(count);
        copy.submit_ = std::make_shared<Submit>(std::move(submit));
        copy.raw_.submit = submit_to;
        copy.raw_.pool = copy.submit_.get();
        return copy;
    }

private:
    friend class Context;

    template <class Field>
    ContextSettings with(Field onednn_rs_settings::*field, Field value) const {
        ContextSettings copy = *this;
        copy.raw_.*field = value;
        return copy;
    }

    static int32_t submit_to(void *pool, void (*task)(void *), void *state) noexcept {
        try {
            (*static_cast<Submit *>(pool))([task, state] { task(state); });
            return 1;
        } catch (...) {
            // The calling thread does the work that no task takes.
            return 0;
        }
    }

    onednn_rs_settings raw_;
    std::shared_ptr<Submit> submit_;
};

// A backend, a thread count and a cache of plans. Copies share them, and threads may share a copy.
class Context {
public:
    explicit Context(const ContextSettings &settings = {}) {
        onednn_rs_context *made = nullptr;
        detail::check(onednn_rs_context_new(&settings.raw_, &made));
        raw_.reset(made, [submit = settings.submit_](auto *it) { onednn_rs_context_free(it); });
    }

    // The one that operators use unless they are given another.
    static Context global() { return Context(nullptr); }

    // Makes the global context from these settings. It throws after that context's first use.
    static void set_global(const ContextSettings &settings) {
        detail::check(onednn_rs_context_set_global(&settings.raw_));
        // The global context is never destroyed, so neither is its function.
        [[maybe_unused]] static const void *const volatile kept = new ContextSettings(settings);
    }

    onednn_rs_stats stats() const {
        onednn_rs_stats stats = onednn_rs_stats_init();
        detail::check(onednn_rs_context_stats(raw(), &stats));
        return stats;
    }

    void clear() const { detail::check(onednn_rs_context_clear(raw())); }

    const onednn_rs_context *raw() const { return raw_.get(); }

private:
    explicit Context(std::nullptr_t) {}

    std::shared_ptr<onednn_rs_context> raw_;
};

} // namespace onednn_rs

#endif // ONEDNN_RS_CONTEXT_HPP
