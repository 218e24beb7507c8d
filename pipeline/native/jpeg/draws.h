/* The random numbers of engine/randomness.py: SplitMix64, with the same formulas on top. */
#pragma once

#include <stdint.h>

#include "mix.h"
#include "options.h"

struct draws {
    uint64_t state;
};

INLINE struct draws draws_for(uint64_t row_key, uint64_t seed) { return (struct draws){mix(row_key ^ seed)}; }

INLINE uint64_t draw_bits(struct draws *draws) { return mix(draws->state += 0x9E3779B97F4A7C15); }

INLINE double draw_fraction(struct draws *draws) { return (double)(draw_bits(draws) >> 11) * 0x1p-53; }

INLINE double draw_uniform(struct draws *draws, double low, double high) {
    return low + (high - low) * draw_fraction(draws);
}

/* From 0 to `high`, both included. */
INLINE int draw_integer(struct draws *draws, int high) { return (int)(draw_fraction(draws) * (high + 1.0)); }
