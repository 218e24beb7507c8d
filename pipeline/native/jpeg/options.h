/* What a call may use, and how code is compiled a second time for the CPU's vectors. */
#pragma once

#include <stdbool.h>

/* As in extension.py and steps.py. */
enum { CROP_AWARE = 1, VECTORISED = 2, ONE_SERIES = 4 };

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* A VECTORS function may be called only if `use_vectors`. It has AVX2 on x86-64 and NEON on aarch64, and so have the
 * INLINE functions that it calls. */
#ifdef __x86_64__
#define VECTORS __attribute__((target("avx2,bmi,bmi2,fma")))
#define HAS_VECTORS                                                                                       \
    (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") && \
     __builtin_cpu_supports("fma"))
#elif defined(__aarch64__)
#define VECTORS
#define HAS_VECTORS true
#else
#define VECTORS
#define HAS_VECTORS false
#endif

INLINE bool use_vectors(int options) { return (options & VECTORISED) && HAS_VECTORS; }
