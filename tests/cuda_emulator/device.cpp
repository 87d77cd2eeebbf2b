#include "device.hpp"

#include <algorithm>

#include "config.hpp"

namespace emulator {
namespace {

// A stream runs without a synchronization past these limits, which bound the host's memory use.
constexpr size_t MAX_QUEUED_OPERATIONS = 1024;
constexpr size_t MAX_RETAINED_BYTES = 64 << 20;

template <class T> T &resolve_handle(std::list<T> &objects, T *handle) {
    if (handle == nullptr) return objects.front();
    for (T &object : objects) {
        if (&object == handle) return object;
    }
    throw DriverError{CUDA_ERROR_INVALID_HANDLE, "the handle is not from the current context"};
}

}  // namespace

Stream *Device::create_stream(bool is_blocking) {
    return &streams.emplace_back(Stream{is_blocking});
}

Stream &Device::get_stream(Stream *handle) { return resolve_handle(streams, handle); }

void Device::enqueue(Stream &stream, std::function<void()> operation, size_t retained_bytes) {
    Stream *default_stream = &streams.front();
    for (Stream &other : streams) {
        bool is_one_default = (&stream == default_stream) != (&other == default_stream);
        if (is_one_default && stream.is_blocking && other.is_blocking) run_operations(other);
    }
    stream.operations.push_back(std::move(operation));
    stream.retained_bytes += retained_bytes;
    if (stream.operations.size() > MAX_QUEUED_OPERATIONS ||
        stream.retained_bytes > MAX_RETAINED_BYTES) {
        run_operations(stream);
    }
}

void Device::run_operations(Stream &stream) {
    try {
        for (; !stream.operations.empty(); stream.operations.pop_front())
            stream.operations.front()();
    } catch (const DriverError &error) {
        sticky_error = error.result;
        throw;
    }
    stream.retained_bytes = 0;
}

void Device::synchronize(Stream &stream) {
    enqueue(stream, [] {});  // Applies the default stream's implicit dependencies.
    run_operations(stream);
    for (MemoryPool &pool : pools) {
        pool.reserved_bytes =
            std::clamp(pool.release_threshold, pool.used_bytes, pool.reserved_bytes);
    }
}

void Device::synchronize() {
    for (Stream &stream : streams) synchronize(stream);
}

MemoryPool *Device::create_pool() { return &pools.emplace_back(MemoryPool{ordinal}); }

MemoryPool &Device::get_pool(MemoryPool *handle) { return resolve_handle(pools, handle); }

Address Device::allocate(size_t size, MemoryPool &pool) {
    // Memory that a pool has reserved but does not use is available to any allocation.
    size_t available_bytes = get_config().memory_bytes;
    for (const MemoryPool &other : pools) available_bytes -= other.used_bytes;
    require(size <= available_bytes, CUDA_ERROR_OUT_OF_MEMORY);
    return emulator::allocate(size, &pool);
}

size_t Device::get_free_bytes() const {
    size_t free_bytes = get_config().memory_bytes;
    for (const MemoryPool &pool : pools) free_bytes -= std::min(free_bytes, pool.reserved_bytes);
    return free_bytes;
}

}  // namespace emulator
