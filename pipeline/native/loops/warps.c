/* Bilinear affine warps of (H, W, 3) bytes, with AVX2. They give the same pixels as their plain twin, OpenCV 4. */
#include "loops.h"

#include <math.h>

enum {
    CHANNELS = 3,
    WORD = 4, /* a pixel is copied as four bytes, and the next pixel overwrites the fourth */
    FRACTION_BITS = 10,
    STEP_BITS = 5, /* bilinear weights have this many bits, as in OpenCV */
    STEPS = 1 << STEP_BITS,
    STRIP = 256,
    FILL = -1, /* in place of an offset: all four source pixels are outside the image */
    EDGE = -2, /* in place of an offset: some may be outside, so each must be checked */
};

struct warp {
    const uint8_t *pixels;
    uint32_t width, height;
    double back[2][3]; /* takes the result's (x, y, 1) to the image's x and y */
    uint8_t fill[WORD], *out;
    Py_ssize_t out_width, out_height;
};

/* Pixel `at` of a piece of a result's row comes from (left + xs[at], top + ys[at]), in fixed point. */
struct line {
    uint32_t left, top, xs[STRIP], ys[STRIP];
    int count;
};

typedef void Draw(const struct warp *job, const struct line *line, uint8_t *to);

INLINED uint32_t fixed(double position) { return (uint32_t)lrint(position * (1 << FRACTION_BITS)); }

INLINED void draw_all(const struct warp *job, Draw draw) {
    const uint32_t half = 1 << (FRACTION_BITS - STEP_BITS - 1);
    struct line line;
    /* A warp reads along slanted lines, which the CPU cannot predict. So prefetch the whole image first. */
    for (size_t at = 0; at < (size_t)job->width * job->height * CHANNELS; at += CACHE_LINE) fetch(job->pixels, at);
    for (Py_ssize_t first = 0; first < job->out_width; first += STRIP) {
        line.count = job->out_width - first < STRIP ? job->out_width - first : STRIP;
        for (int at = 0; at < line.count; at++)
            line.xs[at] = fixed(job->back[0][0] * (first + at)), line.ys[at] = fixed(job->back[1][0] * (first + at));
        for (Py_ssize_t row = 0; row < job->out_height; row++) {
            uint8_t *to = job->out + (row * job->out_width + first) * CHANNELS;
            line.left = fixed(job->back[0][1] * row + job->back[0][2]) + half;
            line.top = fixed(job->back[1][1] * row + job->back[1][2]) + half;
            for (int at = 0; at < line.count * CHANNELS; at += CACHE_LINE) fetch(to + at, 2 * job->out_width * CHANNELS);
            draw(job, &line, to);
        }
    }
}

#ifdef __x86_64__
#include <immintrin.h>

enum { PAIR = 8 }; /* two pixels are read with the two bytes after them */

/* Each of `across` and `down` holds the weights of both sides. Together they scale a value by 1 << 16. */
AVX2 inline uint32_t blend(const uint8_t *upper, const uint8_t *lower, int32_t across, int32_t down) {
    const __m128i by_channel = _mm_setr_epi8(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, 0, 0, 0, 0);
    __m128i sums = _mm_unpacklo_epi8(_mm_loadl_epi64((const void *)upper), _mm_loadl_epi64((const void *)lower));
    sums = _mm_shuffle_epi8(_mm_maddubs_epi16(sums, _mm_set1_epi32(down)), by_channel);
    sums = _mm_add_epi32(_mm_madd_epi16(sums, _mm_set1_epi32(across)), _mm_set1_epi32(1 << 15));
    return _mm_cvtsi128_si32(_mm_shuffle_epi8(sums, _mm_set1_epi32(0x0A0602)));
}

AVX2 uint32_t blend_at_edge(const struct warp *job, const struct line *line, int at, int32_t across, int32_t down) {
    const uint32_t left = (int32_t)(line->left + line->xs[at]) >> FRACTION_BITS;
    const uint32_t top = (int32_t)(line->top + line->ys[at]) >> FRACTION_BITS;
    uint8_t square[2][PAIR] = {{0}};
    for (uint32_t y = top; y != top + 2; y++)
        for (uint32_t x = left; x != left + 2; x++) {
            const bool inside = x < job->width && y < job->height;
            const uint8_t *pixel = inside ? job->pixels + (y * job->width + x) * CHANNELS : job->fill;
            memcpy(square[y - top] + (x - left) * CHANNELS, pixel, CHANNELS);
        }
    return blend(square[0], square[1], across, down);
}

AVX2 void blend_line(const struct warp *job, const struct line *line, uint8_t *to) {
    const int32_t width = job->width, height = job->height, count = line->count;
    const uint8_t *const upper = job->pixels, *const lower = upper + width * CHANNELS;
    int32_t offsets[STRIP], across[STRIP], down[STRIP];
    for (int at = 0; at < count; at++) {
        const int32_t fine_x = (int32_t)(line->left + line->xs[at]) >> (FRACTION_BITS - STEP_BITS), x = fine_x >> STEP_BITS;
        const int32_t fine_y = (int32_t)(line->top + line->ys[at]) >> (FRACTION_BITS - STEP_BITS), y = fine_y >> STEP_BITS;
        const int32_t right = fine_x & (STEPS - 1), below = fine_y & (STEPS - 1);
        const int32_t inside = (x >= 0) & (x < width - 2) & (y >= 0) & (y < height - 1);
        const int32_t outside = (x < -1) | (x >= width) | (y < -1) | (y >= height);
        offsets[at] = inside ? (y * width + x) * CHANNELS : outside ? FILL : EDGE;
        across[at] = ((STEPS - right) | right << 16) << (16 - 2 * STEP_BITS);
        down[at] = ((STEPS - below) | below << 8) * 0x10001;
    }
    uint8_t blended[STRIP * CHANNELS + 1];
    uint32_t fill;
    memcpy(&fill, job->fill, WORD);
    for (int at = 0; at < count; at++) {
        const uint32_t pixel = __builtin_expect(offsets[at] >= 0, 1)
                                   ? blend(upper + offsets[at], lower + offsets[at], across[at], down[at])
                               : offsets[at] == FILL ? fill
                                                     : blend_at_edge(job, line, at, across[at], down[at]);
        memcpy(blended + at * CHANNELS, &pixel, WORD);
    }
    memcpy(to, blended, count * CHANNELS);
}

AVX2 void blend_all_avx2(const struct warp *job) { draw_all(job, blend_line); }
#else
static void blend_all_avx2(const struct warp *job) {} /* never called, since `use_avx2()` is false */
#endif

PyObject *warp_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, out;
    Py_ssize_t width;
    struct warp job = {0};
    double *x = job.back[0], *y = job.back[1];
    uint8_t *fill = job.fill;
    if (!PyArg_ParseTuple(args, "y*n((ddd)(ddd))(bbb)w*n", &image, &width, x, x + 1, x + 2, y, y + 1, y + 2,
                          fill, fill + 1, fill + 2, &out, &job.out_width))
        return NULL;
    const bool able = use_avx2() && 0 < width && width <= image.len / CHANNELS && image.len <= INT32_MAX && job.out_width > 0;
    if (able) {
        job.pixels = image.buf, job.width = width, job.height = image.len / CHANNELS / width;
        job.out = out.buf, job.out_height = out.len / CHANNELS / job.out_width;
        Py_BEGIN_ALLOW_THREADS;
        blend_all_avx2(&job);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&out);
    return PyBool_FromLong(able);
}
