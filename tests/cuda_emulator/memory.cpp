#include "memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "error.hpp"

namespace emulator {
namespace {

// As a double, a word with these top 16 bits is a signaling NaN, and as two floats it includes a
// NaN. A launch therefore cannot mistake a numeric parameter for a pointer.
constexpr Address FIRST_DEVICE_ADDRESS = 0x7ff4ull << 48;
// The driver's guarantee for device addresses.
constexpr size_t ADDRESS_ALIGNMENT = 256;
// The widest load of a kernel. A larger alignment would hide more out-of-bounds reads.
constexpr size_t DATA_ALIGNMENT = 32;
// A multiple of every page size.
constexpr size_t GUARD_BYTES = 256 << 10;
// Freed pages are reused up to this size, since page faults would dominate the time of small
// kernels.
constexpr size_t MAX_CACHED_BYTES = 32 << 20;

Address next_device_address = FIRST_DEVICE_ADDRESS + GUARD_BYTES;
// Never destroyed, since other threads can still make driver calls while the process exits.
auto &allocations = *new std::map<Address, std::shared_ptr<Allocation>>;
auto &cached_pages = *new std::multimap<size_t, unsigned char *>;
size_t cached_bytes;

size_t round_up(size_t size, size_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

// Returns `size` accessible bytes between two guard regions.
unsigned char *acquire_pages(size_t size) {
    if (auto node = cached_pages.extract(size)) {
        cached_bytes -= size;
        return node.mapped();
    }
    void *mapping =
        mmap(nullptr, size + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto *pages = static_cast<unsigned char *>(mapping) + GUARD_BYTES;
    require(mapping != MAP_FAILED && mprotect(pages, size, PROT_READ | PROT_WRITE) == 0,
            CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    return pages;
}

void release_pages(unsigned char *pages, size_t size) {
    cached_pages.emplace(size, pages);
    cached_bytes += size;
    while (cached_bytes > MAX_CACHED_BYTES) {
        auto largest = cached_pages.extract(std::prev(cached_pages.end()));
        munmap(largest.mapped() - GUARD_BYTES, largest.key() + 2 * GUARD_BYTES);
        cached_bytes -= largest.key();
    }
}

bool is_poisoned(const unsigned char *begin, const unsigned char *end) {
    return begin == end ||
           (*begin == POISON_BYTE && !std::memcmp(begin, begin + 1, end - begin - 1));
}

std::shared_ptr<Allocation> find_within_margin(Address address, size_t margin) {
    auto next = allocations.upper_bound(address + margin);
    if (next == allocations.begin()) return nullptr;
    auto &allocation = std::prev(next)->second;
    return address < allocation->address + allocation->size + margin ? allocation : nullptr;
}

}  // namespace

Allocation::Allocation(size_t size, MemoryPool *pool)
    : size(size), pool(pool), accessible_bytes(round_up(size, getpagesize())) {
    pages = acquire_pages(accessible_bytes);
    std::memset(pages, POISON_BYTE, accessible_bytes);
    data = pages + accessible_bytes - round_up(size, DATA_ALIGNMENT);
    address = pool ? next_device_address : reinterpret_cast<Address>(data);
    next_device_address += round_up(size, ADDRESS_ALIGNMENT) + 2 * GUARD_BYTES;
}

Allocation::~Allocation() { release_pages(pages, accessible_bytes); }

bool Allocation::is_padding_intact() const {
    return is_poisoned(pages, data) && is_poisoned(data + size, pages + accessible_bytes);
}

Address allocate(size_t size, MemoryPool *pool) {
    require(size > 0, CUDA_ERROR_INVALID_VALUE, "the size of an allocation is 0");
    auto allocation = std::make_shared<Allocation>(size, pool);
    allocations[allocation->address] = allocation;
    if (pool) {
        pool->used_bytes += size;
        pool->reserved_bytes = std::max(pool->reserved_bytes, pool->used_bytes);
    }
    return allocation->address;
}

std::shared_ptr<Allocation> deallocate(Address address) {
    auto node = allocations.extract(address);
    require(!node.empty(), CUDA_ERROR_INVALID_VALUE,
            "the pointer is not the start of an allocation");
    if (MemoryPool *pool = node.mapped()->pool) pool->used_bytes -= node.mapped()->size;
    return node.mapped();
}

std::shared_ptr<Allocation> find_allocation(Address address) {
    return find_within_margin(address, 0);
}

std::shared_ptr<Allocation> find_nearby_device_allocation(Address address) {
    auto allocation = find_within_margin(address, GUARD_BYTES);
    return allocation && allocation->pool ? allocation : nullptr;
}

}  // namespace emulator
