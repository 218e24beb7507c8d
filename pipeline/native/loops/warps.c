/* Nearest and bilinear affine warps of (H, W, 3) bytes. OpenCV 4 is the twin, whose pixels they give. */
#include "loops.h"

#include <math.h>

enum {
    CHANNELS = 3,
    WORD = 4, /* a pixel is copied as four bytes, and the next pixel overwrites the fourth */
    FRACTION_BITS = 10,
    STEP_BITS = 5, /* bilinear weights have this many bits, as in OpenCV */
    STEPS = 1 << STEP_BITS,
    STRIP = 256,
    FILL = -WORD, /* offsets from the end of `spare`, which holds the last pixel and the fill colour as whole words */
    LAST = -2 * WORD,
};

struct warp {
    const uint8_t *pixels;
    uint32_t width, height;
    double back[2][3]; /* takes the result's (x, y, 1) to the image's x and y */
    uint8_t spare[2][WORD], *out;
    Py_ssize_t out_width, out_height;
};

/* Pixel `at` of a piece of a result's row comes from (left + xs[at], top + ys[at]), in fixed point. */
struct line {
    uint32_t left, top, xs[STRIP], ys[STRIP];
    int count;
};

typedef void Draw(const struct warp *job, const struct line *line, uint8_t *to);

INLINED uint32_t fixed(double position) { return (uint32_t)lrint(position * (1 << FRACTION_BITS)); }

INLINED void draw_all(const struct warp *job, Draw draw, int kept_bits) {
    const uint32_t half = 1 << (FRACTION_BITS - kept_bits - 1);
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

INLINED void pick_line(const struct warp *job, const struct line *line, uint8_t *to) {
    const uint32_t width = job->width, height = job->height;
    const uint8_t *const bases[2] = {job->pixels, (const uint8_t *)job->spare + sizeof job->spare};
    const int count = line->count;
    int32_t offsets[STRIP];
    for (int at = 0; at < count; at++) {
        const uint32_t x = (line->left + line->xs[at]) >> FRACTION_BITS, y = (line->top + line->ys[at]) >> FRACTION_BITS;
        const uint32_t pixel = y * width + x, outside = (x >= width) | (y >= height);
        offsets[at] = outside ? FILL : pixel == width * height - 1 ? LAST : (int32_t)(pixel * CHANNELS);
    }
#pragma GCC unroll 4
    for (int at = 0; at < count - 1; at++, to += CHANNELS) memcpy(to, bases[offsets[at] < 0] + offsets[at], WORD);
    memcpy(to, bases[offsets[count - 1] < 0] + offsets[count - 1], CHANNELS);
}

static void pick_all(const struct warp *job) { draw_all(job, pick_line, 0); }

AVX2 void pick_all_avx2(const struct warp *job) { draw_all(job, pick_line, 0); }

#ifdef __x86_64__
#include <immintrin.h>

enum { PAIR = 8, EDGE = LAST }; /* two pixels are read with the two bytes after them */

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
            const uint8_t *pixel = inside ? job->pixels + (y * job->width + x) * CHANNELS : job->spare[1];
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
    memcpy(&fill, job->spare[1], WORD);
    for (int at = 0; at < count; at++) {
        const uint32_t pixel = __builtin_expect(offsets[at] >= 0, 1)
                                   ? blend(upper + offsets[at], lower + offsets[at], across[at], down[at])
                               : offsets[at] == FILL ? fill
                                                     : blend_at_edge(job, line, at, across[at], down[at]);
        memcpy(blended + at * CHANNELS, &pixel, WORD);
    }
    memcpy(to, blended, count * CHANNELS);
}

AVX2 void blend_all_avx2(const struct warp *job) { draw_all(job, blend_line, STEP_BITS); }
#else
#define blend_all_avx2 NULL
#endif

PyObject *warp_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, out;
    Py_ssize_t width;
    int blending;
    struct warp job = {0};
    double *x = job.back[0], *y = job.back[1];
    uint8_t *fill = job.spare[1];
    if (!PyArg_ParseTuple(args, "y*n((ddd)(ddd))p(bbb)w*n", &image, &width, x, x + 1, x + 2, y, y + 1, y + 2, &blending,
                          fill, fill + 1, fill + 2, &out, &job.out_width))
        return NULL;
    void (*warp)(const struct warp *) = blending ? NULL : pick_all;
    if (use_avx2()) warp = blending ? blend_all_avx2 : pick_all_avx2;
    const bool able = warp && 0 < width && width <= image.len / CHANNELS && image.len <= INT32_MAX && job.out_width > 0;
    if (able) {
        job.pixels = image.buf, job.width = width, job.height = image.len / CHANNELS / width;
        job.out = out.buf, job.out_height = out.len / CHANNELS / job.out_width;
        memcpy(job.spare[0], job.pixels + (job.height * width - 1) * CHANNELS, CHANNELS);
        Py_BEGIN_ALLOW_THREADS;
        warp(&job);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&out);
    return PyBool_FromLong(able);
}
