/* What a call may use, and how code is compiled a second time for AVX2. */
#pragma once

#include <stdbool.h>

/* As in extension.py. */
enum { CROP_AWARE = 1, VECTORISED = 2 };

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

#ifdef __x86_64__
/* An INLINE function called from an AVX2 one is compiled with these instructions too. */
#define AVX2 __attribute__((target("avx2,bmi,bmi2,fma")))

INLINE bool use_avx2(int options) {
    return (options & VECTORISED) && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
}
#else
#define AVX2

INLINE bool use_avx2(int options) {
    (void)options;
    return false;
}
#endif
