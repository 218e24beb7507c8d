#include "blend.h"

static void blend_columns(const uint8_t *row, const struct column_taps *taps, int16_t *sums) {
    for (int x = 0; x < taps->count; x++) {
        const uint8_t *pair = row + taps->offsets[x];
        int left = taps->weights[2 * x], right = taps->weights[2 * x + 1];
        for (int channel = 0; channel < CHANNELS; channel++)
            sums[channel * taps->count + x] = (pair[channel] * left + pair[CHANNELS + channel] * right) >> COLUMN_SHIFT;
    }
}

static void blend_rows(const int16_t *upper, const int16_t *lower, const int16_t weights[2], int count, uint8_t *out) {
    int16_t upper_weight = weights[0], lower_weight = weights[1];
    for (int i = 0; i < count; i++) {
        int sum = (upper[i] * upper_weight >> ROW_SHIFT) + (lower[i] * lower_weight >> ROW_SHIFT);
        out[i] = (sum + (1 << (FINAL_SHIFT - 1))) >> FINAL_SHIFT;
    }
}

const struct blenders PORTABLE_BLENDERS = {blend_columns, blend_rows};
