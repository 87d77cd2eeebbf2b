// Converts a kernel's invalid memory accesses to driver errors.
#include <csignal>

#include "scheduler.hpp"

namespace emulator {
namespace {

struct sigaction previous_actions[NSIG];

void handle_signal(int signal, siginfo_t *info, void *) {
    if (is_in_kernel()) {
        abort_kernel(CUDA_ERROR_ILLEGAL_ADDRESS, "memory access outside any allocation");
    }
    // The fault is the host program's. Its instruction runs again under the previous handler.
    sigaction(signal, &previous_actions[signal], nullptr);
    if (info->si_code <= 0) raise(signal);  // It was sent by a process, and would not recur.
}

[[gnu::constructor]] void install_signal_handlers() {
    struct sigaction action = {};
    action.sa_sigaction = handle_signal;
    // abort_kernel does not return, so the signal must not be blocked during the handler.
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGBUS}) sigaction(signal, &action, &previous_actions[signal]);
}

}  // namespace

// The first member of the data that -fsanitize passes to its handlers.
struct SourceLocation {
    const char *file;
    unsigned line;
};

// Called by code compiled with -fsanitize=alignment.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void *data, void *) {
    auto *location = static_cast<SourceLocation *>(data);
    abort_kernel(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access at %s:%u", location->file,
                 location->line);
}

// Called by code compiled with -fsanitize=bounds, for shared and local arrays.
extern "C" void __ubsan_handle_out_of_bounds_abort(void *data, void *index) {
    auto *location = static_cast<SourceLocation *>(data);
    abort_kernel(CUDA_ERROR_ILLEGAL_ADDRESS, "index %d is out of bounds at %s:%u",
                 int(reinterpret_cast<intptr_t>(index)), location->file, location->line);
}

}  // namespace emulator
