/* The two inner loops of the resize, for each instruction set. Counts are multiples of VECTOR_COLUMNS. */
#pragma once

#include "image.h"

enum {
    WEIGHT_BITS = 11,
    COLUMN_SHIFT = 4, /* makes a blend of two columns fit 16 bits */
    ROW_SHIFT = 16,
    FINAL_SHIFT = 2 * WEIGHT_BITS - COLUMN_SHIFT - ROW_SHIFT,
};

/* Output column x blends the pixel at byte `offsets[x]` with the next one, by `weights[2x]` and `weights[2x + 1]`. */
struct column_taps {
    int32_t *offsets;
    int16_t *weights;
    int count;
};

struct blenders {
    /* One row of RGB pixels to `count` red, then green, then blue sums. */
    void (*columns)(const uint8_t *row, const struct column_taps *taps, int16_t *sums);
    void (*rows)(const int16_t *upper, const int16_t *lower, const int16_t weights[2], int count, uint8_t *out);
};

extern const struct blenders PORTABLE_BLENDERS, AVX2_BLENDERS, NEON_BLENDERS;
