#include "blend.h"

#ifdef __aarch64__
#include <arm_neon.h>

/* Where the left pixel's red lies in eight pairs of eight bytes. */
static const uint8_t PAIR_STARTS[8] = {0, 8, 16, 24, 32, 40, 48, 56};

static void blend_columns(const uint8_t *row, const struct column_taps *shared, int16_t *sums) {
    const struct column_taps taps = *shared;
    const uint8x8_t starts = vld1_u8(PAIR_STARTS);
    for (int x = 0; x < taps.count; x += 8) {
        const int32_t *offsets = taps.offsets + x;
        uint8x16x4_t pairs;
        for (int i = 0; i < 4; i++)
            pairs.val[i] = vcombine_u8(vld1_u8(row + offsets[2 * i]), vld1_u8(row + offsets[2 * i + 1]));
        uint16x8x2_t weights = vld2q_u16((const uint16_t *)taps.weights + 2 * x);
        for (int channel = 0; channel < CHANNELS; channel++) {
            uint16x8_t left = vmovl_u8(vqtbl4_u8(pairs, vadd_u8(starts, vdup_n_u8(channel))));
            uint16x8_t right = vmovl_u8(vqtbl4_u8(pairs, vadd_u8(starts, vdup_n_u8(CHANNELS + channel))));
            uint32x4_t low = vmlal_u16(vmull_u16(vget_low_u16(left), vget_low_u16(weights.val[0])),
                                       vget_low_u16(right), vget_low_u16(weights.val[1]));
            uint32x4_t high = vmlal_high_u16(vmull_high_u16(left, weights.val[0]), right, weights.val[1]);
            vst1q_u16((uint16_t *)sums + channel * taps.count + x,
                      vshrn_high_n_u32(vshrn_n_u32(low, COLUMN_SHIFT), high, COLUMN_SHIFT));
        }
    }
}

/* NEON doubles the high half of a product, so halve it again. */
INLINE int16x8_t weigh(const int16_t *sums, int16_t weight) {
    return vshrq_n_s16(vqdmulhq_n_s16(vld1q_s16(sums), weight), 1);
}

static void blend_rows(const int16_t *upper, const int16_t *lower, const int16_t weights[2], int count, uint8_t *out) {
    int16_t upper_weight = weights[0], lower_weight = weights[1];
    for (int i = 0; i < count; i += 8) {
        int16x8_t sum = vaddq_s16(weigh(upper + i, upper_weight), weigh(lower + i, lower_weight));
        vst1_u8(out + i, vqrshrun_n_s16(sum, FINAL_SHIFT));
    }
}

const struct blenders NEON_BLENDERS = {blend_columns, blend_rows};
#endif
