// A device with its primary context, its memory pools and its streams.
//
// A stream runs its operations as late as CUDA allows, so a missing synchronization changes
// results.
#pragma once

#include <deque>
#include <functional>
#include <list>

#include "error.hpp"
#include "memory.hpp"

namespace emulator {

struct Stream {
    // Whether the stream synchronizes with the default stream.
    bool is_blocking = true;
    std::deque<std::function<void()>> operations = {};
    size_t retained_bytes = 0;
};

class Device {
  public:
    explicit Device(int ordinal) : ordinal(ordinal), pools{{ordinal}} {}

    Stream *create_stream(bool is_blocking);
    // Checks that `handle` is a stream of this device. A null handle is the default stream.
    Stream &get_stream(Stream *handle);
    // `retained_bytes` is the host memory that is released when `operation` has run.
    void enqueue(Stream &stream, std::function<void()> operation, size_t retained_bytes = 0);
    void synchronize(Stream &stream);
    void synchronize();

    MemoryPool *create_pool();
    // Checks that `handle` is a pool of this device. A null handle is the pool of cuMemAlloc.
    MemoryPool &get_pool(MemoryPool *handle);
    Address allocate(size_t size, MemoryPool &pool);
    size_t get_free_bytes() const;

    const int ordinal;
    // The first failure of a queued operation. As with the real driver, it is permanent.
    CUresult sticky_error = CUDA_SUCCESS;

  private:
    void run_operations(Stream &stream);

    // The first element of each list is the default.
    std::list<Stream> streams = {Stream{}};
    std::list<MemoryPool> pools;
};

}  // namespace emulator
