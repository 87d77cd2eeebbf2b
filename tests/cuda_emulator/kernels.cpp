// The kernel source as host code. The Makefile compiles this file once for each __CUDA_ARCH__.
#include <intrinsics.cuh>

// Internal linkage keeps the architectures' definitions apart.
namespace {
#include <module.cu>
}
