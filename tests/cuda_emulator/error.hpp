// The driver's result codes, with the values of cuda.h.
#pragma once

#include <string>

enum CUresult {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_INVALID_PTX = 218,
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    CUDA_ERROR_MISALIGNED_ADDRESS = 716,
    CUDA_ERROR_LAUNCH_FAILED = 719,
};

namespace emulator {

// The exception that a driver call converts to its result. `message` describes a bug in the caller,
// and is printed. It is empty for results that a correct program can get.
struct DriverError {
    CUresult result;
    std::string message = {};
};

inline void require(bool condition, CUresult result, const char *message = "") {
    if (!condition) throw DriverError{result, message};
}

}  // namespace emulator
