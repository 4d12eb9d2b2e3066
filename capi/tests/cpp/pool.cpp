// The library runs on a pool of the host's and starts no thread, however badly that pool serves it.

#include <atomic>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <thread>

#include "expect.h"

namespace {

using namespace onednn_rs;
using Task = std::function<void()>;

// One thread and its queue.
class Pool {
public:
    ~Pool() {
        submit(nullptr);
        thread_.join();
    }

    void submit(Task task) {
        const std::lock_guard lock(mutex_);
        tasks_.push_back(std::move(task));
        queued_.notify_one();
    }

    std::atomic<int> finished{0};

private:
    Task next() {
        std::unique_lock lock(mutex_);
        queued_.wait(lock, [&] { return !tasks_.empty(); });
        const Task task = std::move(tasks_.front());
        tasks_.pop_front();
        return task;
    }

    std::mutex mutex_;
    std::condition_variable queued_;
    std::deque<Task> tasks_;
    std::thread thread_{[this] {
        for (; const Task task = next(); ++finished) task();
    }};
};

ptrdiff_t thread_count() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

// A product in oneDNN and then a softmax in our kernels, each large enough for two threads.
void expect_right_results(const Context &context) {
    constexpr int64_t side = 256;
    const Tensor ones = Tensor::from_vector(std::vector<float>(side * side, 1), {side, side});
    const Tensor y = Tensor::zeros({side, side});
    const PackedWeights w(ones);
    const Plan plan = Linear().context(context).plan(Pass::forward, {ones, w}, y.overwrite());
    EXPECT(plan.info().threads == 2);
    plan.run({ones, w}, y.overwrite());
    EXPECT(y.to_vector<float>() == std::vector<float>(side * side, side));
    Softmax().context(context).forward(y, y.in_place());
    EXPECT(y.to_vector<float>() == std::vector<float>(side * side, 1.0f / side));
}

Context on(Submit submit) { return Context(ContextSettings().pool(2, std::move(submit))); }

} // namespace

int main() {
    Pool pool;
    const ptrdiff_t threads = thread_count();
    Context::set_global(ContextSettings().pool(2, [&](Task task) { pool.submit(std::move(task)); }));
    expect_right_results(Context::global());
    for (int waits = 0; pool.finished == 0; ++waits) {
        EXPECT(waits < 60'000);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT(refuses(ONEDNN_RS_INVALID_ARGUMENT, "first use", [] { Context::set_global({}); }));

    // A pool that refuses a task, or runs it at once, is asked again.
    int refused = 0, run_at_once = 0;
    expect_right_results(on([&](Task) { ++refused, throw std::runtime_error("the pool is closed"); }));
    expect_right_results(on([&](Task task) { ++run_at_once, task(); }));
    EXPECT(refused >= 2 && run_at_once >= 2);

    // A pool that is stalled gets one task, which it may run once the context is gone.
    std::vector<Task> late;
    expect_right_results(on([&](Task task) { late.push_back(std::move(task)); }));
    EXPECT(late.size() == 1);
    late[0]();
    EXPECT(thread_count() == threads);
}
