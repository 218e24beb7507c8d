/* SplitMix64's finaliser, as in engine/randomness.py. Both extensions use it. */
#pragma once

#include <stdint.h>

static inline uint64_t mix(uint64_t value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}
