#include "blend.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ZERO -1 /* in a byte shuffle */

VECTORS INLINE __m256i load(const void *from) { return _mm256_loadu_si256(from); }

VECTORS INLINE __m256i repeat_pair(const uint8_t *pair) {
    return _mm256_broadcastq_epi64(_mm_loadl_epi64((const void *)pair));
}

/* The pixel pairs of columns 0 and 1 in the low half, and of 8 and 9 in the high half. */
VECTORS INLINE __m256i load_pairs(const uint8_t *row, const int32_t *offsets) {
    __m256i low = _mm256_blend_epi32(repeat_pair(row + offsets[0]), repeat_pair(row + offsets[1]), 0xCC);
    __m256i high = _mm256_blend_epi32(repeat_pair(row + offsets[8]), repeat_pair(row + offsets[9]), 0xCC);
    return _mm256_blend_epi32(low, high, 0xF0);
}

/* Each channel's sums for columns 0 to 3 and 8 to 11: the order that packing to 16 bits undoes. */
VECTORS INLINE void blend_eight(const uint8_t *row, const int32_t *offsets, const int16_t *weights,
                             __m256i sums[CHANNELS]) {
    const __m256i red_green = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, ZERO, 3, ZERO, 8, ZERO, 11, ZERO, 1, ZERO, 4, ZERO, 9, ZERO, 12, ZERO));
    const __m256i blue_twice = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(2, ZERO, 5, ZERO, 10, ZERO, 13, ZERO, 2, ZERO, 5, ZERO, 10, ZERO, 13, ZERO));
    __m256i first = load_pairs(row, offsets), second = load_pairs(row, offsets + 2);
    __m256i first_red_green = _mm256_shuffle_epi8(first, red_green);
    __m256i second_red_green = _mm256_shuffle_epi8(second, red_green);
    __m256i pairs[CHANNELS] = {
        _mm256_unpacklo_epi64(first_red_green, second_red_green),
        _mm256_unpackhi_epi64(first_red_green, second_red_green),
        _mm256_blend_epi32(_mm256_shuffle_epi8(first, blue_twice), _mm256_shuffle_epi8(second, blue_twice), 0xCC),
    };
    __m256i factors = _mm256_inserti128_si256(load(weights), _mm_loadu_si128((const void *)(weights + 2 * 8)), 1);
    for (int channel = 0; channel < CHANNELS; channel++)
        sums[channel] = _mm256_srai_epi32(_mm256_madd_epi16(pairs[channel], factors), COLUMN_SHIFT);
}

VECTORS static void blend_columns(const uint8_t *row, const struct column_taps *shared, int16_t *sums) {
    const struct column_taps taps = *shared;
    for (int x = 0; x < taps.count; x += 16) {
        __m256i first[CHANNELS], second[CHANNELS];
        blend_eight(row, taps.offsets + x, taps.weights + 2 * x, first);
        blend_eight(row, taps.offsets + x + 4, taps.weights + 2 * (x + 4), second);
        for (int channel = 0; channel < CHANNELS; channel++)
            _mm256_storeu_si256((void *)(sums + channel * taps.count + x),
                                _mm256_packs_epi32(first[channel], second[channel]));
    }
}

VECTORS static void blend_rows(const int16_t *upper, const int16_t *lower, const int16_t weights[2], int count,
                            uint8_t *out) {
    const __m256i upper_weight = _mm256_set1_epi16(weights[0]), lower_weight = _mm256_set1_epi16(weights[1]);
    const __m256i half = _mm256_set1_epi16(1 << (FINAL_SHIFT - 1));
    for (int i = 0; i < count; i += 32) {
        __m256i values[2];
        for (int part = 0; part < 2; part++) {
            __m256i sum = _mm256_add_epi16(_mm256_mulhi_epi16(load(upper + i + 16 * part), upper_weight),
                                           _mm256_mulhi_epi16(load(lower + i + 16 * part), lower_weight));
            values[part] = _mm256_srai_epi16(_mm256_add_epi16(sum, half), FINAL_SHIFT);
        }
        __m256i bytes = _mm256_packus_epi16(values[0], values[1]);
        _mm256_storeu_si256((void *)(out + i), _mm256_permute4x64_epi64(bytes, _MM_SHUFFLE(3, 1, 2, 0)));
    }
}

const struct blenders AVX2_BLENDERS = {blend_columns, blend_rows};
#endif
