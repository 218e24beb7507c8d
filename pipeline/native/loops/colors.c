/* Grey, saturation and brightness of bytes, rounded as OpenCV does. Without AVX2 they are left to it, the twin. */
#include "loops.h"

#include <math.h>

#include "../jpeg/grey.h"

enum { CHANNELS = 3 };
enum { LARGEST_FACTOR = 1000 }; /* so that a blend fits an int */

#ifdef __x86_64__
#include <immintrin.h>

enum { GROUP = 32 /* pixels */, STRIP = 32 * GROUP + 2, ZERO = -1 /* in a byte shuffle */ };

/* Of the four pixels at `from` in the low half, and of the four that are 16 pixels on in the high half. */
AVX2 inline __m256i greys_of(const uint8_t *from) {
    const __m256i red_green = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, ZERO, 1, ZERO, 3, ZERO, 4, ZERO, 6, ZERO, 7, ZERO, 9, ZERO, 10, ZERO));
    const __m256i blue = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(2, ZERO, ZERO, ZERO, 5, ZERO, ZERO, ZERO, 8, ZERO, ZERO, ZERO, 11, ZERO, ZERO, ZERO));
    const __m256i pixels = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const void *)from)),
                                                   _mm_loadu_si128((const void *)(from + GROUP / 2 * CHANNELS)), 1);
    const __m256i sums = _mm256_add_epi32(
        _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, red_green), _mm256_set1_epi32(RED_IN_GREY | GREEN_IN_GREY << 16)),
        _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, blue), _mm256_set1_epi32(BLUE_IN_GREY)));
    return _mm256_srli_epi32(_mm256_add_epi32(sums, _mm256_set1_epi32(1 << (GREY_BITS - 1))), GREY_BITS);
}

AVX2 void grey_all_avx2(const uint8_t *from, Py_ssize_t count, uint8_t *to) {
    for (; count >= GROUP + 2; count -= GROUP, from += GROUP * CHANNELS, to += GROUP) { /* a load takes 4 bytes more */
        fetch(from, AHEAD), fetch(from, AHEAD + CACHE_LINE), fetch(to, AHEAD);
        const __m256i first = _mm256_packs_epi32(greys_of(from), greys_of(from + 4 * CHANNELS));
        const __m256i second = _mm256_packs_epi32(greys_of(from + 8 * CHANNELS), greys_of(from + 12 * CHANNELS));
        _mm256_storeu_si256((void *)to, _mm256_packus_epi16(first, second));
    }
    for (; count; count--, from += CHANNELS) *to++ = grey_of(from[0], from[1], from[2]);
}

AVX2 inline __m256 floats_of(const uint8_t *bytes) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)bytes)));
}

/* `bases` at factor 0 and `values` at 1. No bases stand for black. */
AVX2 inline void blend_all(const uint8_t *bases, const uint8_t *values, Py_ssize_t count, float factor, uint8_t *to) {
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    Py_ssize_t at = 0;
    for (; at + GROUP <= count; at += GROUP) {
        fetch(values + at, AHEAD), fetch(to + at, AHEAD);
        __m256i parts[4];
        for (int part = 0; part < 4; part++) {
            __m256 sums = floats_of(values + at + 8 * part) * factor;
            if (bases) sums = _mm256_fmadd_ps(floats_of(bases + at + 8 * part), _mm256_set1_ps(1 - factor), sums);
            parts[part] = _mm256_cvtps_epi32(sums);
        }
        const __m256i bytes =
            _mm256_packus_epi16(_mm256_packs_epi32(parts[0], parts[1]), _mm256_packs_epi32(parts[2], parts[3]));
        _mm256_storeu_si256((void *)(to + at), _mm256_permutevar8x32_epi32(bytes, in_order));
    }
    for (; at < count; at++) {
        const int value = (int)rintf(fmaf(bases ? bases[at] : 0, 1 - factor, values[at] * factor));
        to[at] = value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value;
    }
}

AVX2 void blend_all_avx2(const uint8_t *from, Py_ssize_t count, bool with_grey, float factor, uint8_t *to) {
    if (!with_grey) return blend_all(NULL, from, count, factor, to);
    uint8_t greys[STRIP], bases[STRIP * CHANNELS];
    for (count /= CHANNELS; count > 0; count -= STRIP, from += sizeof bases, to += sizeof bases) {
        const int length = count < STRIP ? count : STRIP;
        grey_all_avx2(from, length, greys);
        for (int at = 0; at < length; at++)
            for (int channel = 0; channel < CHANNELS; channel++) bases[at * CHANNELS + channel] = greys[at];
        blend_all(bases, from, length * CHANNELS, factor, to);
    }
}
#else
#define grey_all_avx2(from, count, to)
#define blend_all_avx2(from, count, with_grey, factor, to)
#endif

PyObject *grey_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, out;
    if (!PyArg_ParseTuple(args, "y*w*", &image, &out)) return NULL;
    const bool able = use_avx2() && image.len == out.len * CHANNELS;
    if (able) {
        Py_BEGIN_ALLOW_THREADS;
        grey_all_avx2(image.buf, out.len, out.buf);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&out);
    return PyBool_FromLong(able);
}

PyObject *blend_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, out;
    int with_grey;
    float factor;
    if (!PyArg_ParseTuple(args, "y*pfw*", &image, &with_grey, &factor, &out)) return NULL;
    const bool able = use_avx2() && image.len == out.len && 0 <= factor && factor <= LARGEST_FACTOR;
    if (able) {
        Py_BEGIN_ALLOW_THREADS;
        blend_all_avx2(image.buf, image.len, with_grey, factor, out.buf);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&out);
    return PyBool_FromLong(able);
}
