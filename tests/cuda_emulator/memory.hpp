// Device memory and pinned host memory.
//
// A device address is not a host address, so host code that dereferences one gets a segmentation
// fault. Addresses are never reused, which exposes any use after free.
#pragma once

#include <cstdint>
#include <memory>

namespace emulator {

using Address = uint64_t;

// The initial value of all memory. It is a NaN as float and as double, and -1 as an integer.
constexpr unsigned char POISON_BYTE = 0xff;

struct MemoryPool {
    int device;
    size_t used_bytes = 0, reserved_bytes = 0;
    uint64_t release_threshold = 0;
};

// Poisoned host memory between guard pages. The data ends less than 32 bytes before the upper
// guard.
class Allocation {
  public:
    // `pool` is null for pinned host memory.
    Allocation(size_t size, MemoryPool *pool);
    Allocation(const Allocation &) = delete;
    ~Allocation();

    // Returns whether the accessible bytes before and after the data still hold POISON_BYTE.
    bool is_padding_intact() const;
    unsigned char *get_host_pointer(Address pointer) const { return data + (pointer - address); }

    const size_t size;
    MemoryPool *const pool;
    Address address;

  private:
    unsigned char *pages, *data;
    size_t accessible_bytes;
};

// Creates an allocation, and returns its address.
Address allocate(size_t size, MemoryPool *pool);

// Invalidates `address`. The memory exists until the result is destroyed.
std::shared_ptr<Allocation> deallocate(Address address);

// Returns the allocation that contains `address`, or null.
std::shared_ptr<Allocation> find_allocation(Address address);

// Returns the device allocation that contains `address` or has it in a guard region, or null.
std::shared_ptr<Allocation> find_nearby_device_allocation(Address address);

}  // namespace emulator
