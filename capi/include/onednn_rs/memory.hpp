// The memory of tensors that own their elements.

#ifndef ONEDNN_RS_MEMORY_HPP
#define ONEDNN_RS_MEMORY_HPP

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <new>

namespace onednn_rs {

namespace detail {

// Uninitialised bytes, aligned to a cache line.
inline std::shared_ptr<void> allocate(size_t size) {
    constexpr std::align_val_t alignment{64};
    return {::operator new(size, alignment), [=](void *at) { ::operator delete(at, alignment); }};
}

} // namespace detail

// Gives the memory of destroyed tensors to new ones. A model that is written with `apply` makes and
// destroys large tensors all the time, and an allocator would return their pages to the system.
//
// Copies share their memory, and threads may share a copy. The memory is freed once the copies and
// their tensors are gone.
class Recycler {
public:
    // At least `size` bytes, with any contents.
    std::shared_ptr<void> allocate(size_t size) const {
        if (size < min_size) return detail::allocate(size);
        const auto loan = std::make_shared<Loan>(store_);
        loan->take(size);
        return {loan, loan->block.front().memory.get()};
    }

    // The bytes that wait for a new tensor.
    size_t size() const {
        const std::lock_guard lock(store_->mutex);
        size_t total = 0;
        for (const Block &spare : store_->spares) total += spare.size;
        return total;
    }

private:
    // An allocator reuses smaller blocks itself.
    static constexpr size_t min_size = 64 << 10;

    struct Block {
        std::shared_ptr<void> memory;
        size_t size;
    };

    struct Store {
        std::mutex mutex;
        // The latest comes first, since it is the likeliest to be in the cache.
        std::list<Block> spares;
    };

    // A block stays in its node of a list, so that giving it back cannot throw.
    struct Loan {
        explicit Loan(std::shared_ptr<Store> lender) : store(std::move(lender)) {}

        ~Loan() {
            const std::lock_guard lock(store->mutex);
            store->spares.splice(store->spares.begin(), block);
        }

        // Takes the smallest spare that fits. If none fits, the largest is replaced, so that there
        // are never more blocks than were once in use together.
        void take(size_t size) {
            const auto is_better = [size](const Block &a, const Block &b) {
                return a.size >= size && b.size >= size ? a.size < b.size : a.size > b.size;
            };
            std::unique_lock lock(store->mutex);
            std::list<Block> &spares = store->spares;
            const auto best = std::min_element(spares.begin(), spares.end(), is_better);
            if (best != spares.end()) block.splice(block.begin(), spares, best);
            lock.unlock();
            if (!block.empty() && block.front().size >= size) return;
            block.clear();
            block.push_back({detail::allocate(size), size});
        }

        std::shared_ptr<Store> store;
        std::list<Block> block;
    };

    std::shared_ptr<Store> store_ = std::make_shared<Store>();
};

} // namespace onednn_rs

#endif // ONEDNN_RS_MEMORY_HPP
