// A context switch without system calls. All registers are declared as clobbered, so the compiler
// saves only those that are live.
#pragma once

// For the emulator's functions that are inlined into kernels, which are compiled with sanitizers.
#define INLINE_UNCHECKED __attribute__((always_inline, no_sanitize("undefined"))) static inline

namespace emulator {

struct FiberContext {
    void (*instruction_pointer)();
    void *stack_pointer;
    void *frame_pointer;
};

// Returns a context that calls `entry`, which must not return. `stack_top` is 16-byte aligned.
inline FiberContext make_context(void (*entry)(), char *stack_top) {
#if defined(__x86_64__)
    stack_top -= 8;  // The ABI expects that a return address has been pushed.
#endif
    return {entry, stack_top, nullptr};
}

// Saves the running fiber in `from` and resumes `to`, which may be the same context.
INLINE_UNCHECKED void switch_context(FiberContext *from, FiberContext *to) {
#if defined(__x86_64__) && !defined(__AVX512F__)
    asm volatile(
        "lea 1f(%%rip), %%rax\n"
        "mov %%rax, (%0)\n"
        "mov %%rsp, 8(%0)\n"
        "mov %%rbp, 16(%0)\n"
        "mov 8(%1), %%rsp\n"
        "mov 16(%1), %%rbp\n"
        "jmp *(%1)\n"
        "1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
#elif defined(__aarch64__) && !defined(__ARM_FEATURE_SVE)
    register FiberContext *x0 asm("x0") = from;
    register FiberContext *x1 asm("x1") = to;
    asm volatile(
        "adr x2, 1f\n"
        "mov x3, sp\n"
        "stp x2, x3, [%0]\n"
        "str x29, [%0, 16]\n"
        "ldp x2, x3, [%1]\n"
        "ldr x29, [%1, 16]\n"
        "mov sp, x3\n"
        "br x2\n"
        "1:"
        : "+r"(x0), "+r"(x1)
        :
        : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
          "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
          "x30", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12",
          "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",
          "v26", "v27", "v28", "v29", "v30", "v31", "cc", "memory");
#else
#error "switch_context supports x86-64 without AVX-512 registers and AArch64 without SVE registers"
#endif
}

}  // namespace emulator
