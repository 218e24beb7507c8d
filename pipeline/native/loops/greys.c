/* Grey and saturation of (H, W, 3) bytes, rounded as OpenCV does. Without AVX2 they are left to it, the twin. */
#include "loops.h"

#include <math.h>

enum { CHANNELS = 3, GREY_BITS = 15, RED = 9798, GREEN = 19235, BLUE = 3735 };
enum { LARGEST_FACTOR = 1000 }; /* so that a blend fits an int */

#ifdef __x86_64__
#include <immintrin.h>

enum { GROUP = 32 /* pixels */, STRIP = 16 * GROUP + 2, ZERO = -1 /* in a byte shuffle */ };

/* Of the four pixels at `from` in the low half, and of the four that are 16 pixels on in the high half. */
AVX2 inline __m256i greys_of(const uint8_t *from) {
    const __m256i red_green = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, ZERO, 1, ZERO, 3, ZERO, 4, ZERO, 6, ZERO, 7, ZERO, 9, ZERO, 10, ZERO));
    const __m256i blue = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(2, ZERO, ZERO, ZERO, 5, ZERO, ZERO, ZERO, 8, ZERO, ZERO, ZERO, 11, ZERO, ZERO, ZERO));
    const __m256i pixels = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const void *)from)),
                                                   _mm_loadu_si128((const void *)(from + GROUP / 2 * CHANNELS)), 1);
    const __m256i sums =
        _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(pixels, red_green), _mm256_set1_epi32(RED | GREEN << 16)),
                         _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, blue), _mm256_set1_epi32(BLUE)));
    return _mm256_srli_epi32(_mm256_add_epi32(sums, _mm256_set1_epi32(1 << (GREY_BITS - 1))), GREY_BITS);
}

AVX2 void grey_all_avx2(const uint8_t *from, Py_ssize_t count, uint8_t *to) {
    for (; count >= GROUP + 2; count -= GROUP, from += GROUP * CHANNELS, to += GROUP) { /* a load takes 4 bytes more */
        fetch(from, AHEAD), fetch(from, AHEAD + CACHE_LINE), fetch(to, AHEAD);
        const __m256i first = _mm256_packs_epi32(greys_of(from), greys_of(from + 4 * CHANNELS));
        const __m256i second = _mm256_packs_epi32(greys_of(from + 8 * CHANNELS), greys_of(from + 12 * CHANNELS));
        _mm256_storeu_si256((void *)to, _mm256_packus_epi16(first, second));
    }
    for (; count; count--, from += CHANNELS)
        *to++ = (from[0] * RED + from[1] * GREEN + from[2] * BLUE + (1 << (GREY_BITS - 1))) >> GREY_BITS;
}

AVX2 void saturate_all_avx2(const uint8_t *restrict from, Py_ssize_t count, float factor, uint8_t *restrict to) {
    uint8_t greys[STRIP], bases[STRIP * CHANNELS];
    for (; count > 0; count -= STRIP, from += sizeof bases, to += sizeof bases) {
        const int length = count < STRIP ? count : STRIP;
        for (size_t at = 0; at < sizeof bases; at += CACHE_LINE) fetch(to + at, AHEAD);
        grey_all_avx2(from, length, greys);
        for (int at = 0; at < length; at++)
            for (int channel = 0; channel < CHANNELS; channel++) bases[at * CHANNELS + channel] = greys[at];
        for (int at = 0; at < length * CHANNELS; at++) {
            const int value = (int)rintf(fmaf(bases[at], 1 - factor, from[at] * factor));
            to[at] = value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value;
        }
    }
}
#else
#define grey_all_avx2(from, count, to)
#define saturate_all_avx2(from, count, factor, to)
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

PyObject *saturate_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, out;
    float factor;
    if (!PyArg_ParseTuple(args, "y*fw*", &image, &factor, &out)) return NULL;
    const bool able = use_avx2() && image.len == out.len && 0 <= factor && factor <= LARGEST_FACTOR;
    if (able) {
        Py_BEGIN_ALLOW_THREADS;
        saturate_all_avx2(image.buf, image.len / CHANNELS, factor, out.buf);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&out);
    return PyBool_FromLong(able);
}
