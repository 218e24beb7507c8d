/* Bilinear and bicubic affine warps of (H, W, 3) bytes. They give the same pixels as their plain twin, OpenCV 4. */
#include "loops.h"

#include <math.h>

enum {
    CHANNELS = 3,
    WORD = 4, /* a pixel is copied as four bytes, and the next pixel overwrites the fourth */
    FRACTION_BITS = 10,
    STEP_BITS = 5, /* a position between two pixels has this many bits, as in OpenCV */
    STEPS = 1 << STEP_BITS,
    CUBIC_SIDE = 4,
    CUBIC_BITS = 15, /* as in vision/warp.py */
    LOADED = 16,     /* no more bytes than this are read from one row for one pixel */
    STRIP = 256,
    FILL = -1, /* in place of an offset: all source pixels are outside the image */
    EDGE = -2, /* in place of an offset: some may be outside, so each must be checked */
};

struct warp {
    const uint8_t *pixels;
    uint32_t width, height;
    double back[2][3]; /* takes the result's (x, y, 1) to the image's x and y */
    const int16_t (*cubic_weights)[CUBIC_SIDE * CUBIC_SIDE]; /* for each step down and across; NULL if bilinear */
    uint8_t fill[WORD], *out;
    Py_ssize_t out_width, out_height;
};

/* Pixel `at` of a piece of a result's row comes from (left + xs[at], top + ys[at]), in fixed point. */
struct line {
    uint32_t left, top, xs[STRIP], ys[STRIP];
    int count;
};

/* `blend_linear` and `blend_cubic` make one pixel from the square at `corner`, whose rows are `stride` bytes apart.
 * Each of `across` and `down` holds the weights of both sides. Together they scale a value by 1 << 16. */
#if defined(__x86_64__)
#include <immintrin.h>

#define ZERO -1 /* in a byte shuffle */

VECTORS INLINE uint32_t blend_linear(const uint8_t *corner, size_t stride, int32_t across, int32_t down) {
    const __m128i by_channel = _mm_setr_epi8(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, 0, 0, 0, 0);
    __m128i sums = _mm_unpacklo_epi8(_mm_loadl_epi64((const void *)corner), _mm_loadl_epi64((const void *)(corner + stride)));
    sums = _mm_shuffle_epi8(_mm_maddubs_epi16(sums, _mm_set1_epi32(down)), by_channel);
    sums = _mm_add_epi32(_mm_madd_epi16(sums, _mm_set1_epi32(across)), _mm_set1_epi32(1 << 15));
    return _mm_cvtsi128_si32(_mm_shuffle_epi8(sums, _mm_set1_epi32(0x0A0602)));
}

/* Each channel's sum over one row in the low half, and over the row two below it in the high half. */
VECTORS INLINE __m256i weigh_rows(const uint8_t *row, size_t stride, __m256i left_weights, __m256i right_weights) {
    const __m256i left_pairs = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, ZERO, 3, ZERO, 1, ZERO, 4, ZERO, 2, ZERO, 5, ZERO, ZERO, ZERO, ZERO, ZERO));
    const __m256i right_pairs = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(6, ZERO, 9, ZERO, 7, ZERO, 10, ZERO, 8, ZERO, 11, ZERO, ZERO, ZERO, ZERO, ZERO));
    __m256i rows = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const void *)row)),
                                           _mm_loadu_si128((const void *)(row + 2 * stride)), 1);
    return _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(rows, left_pairs), left_weights),
                            _mm256_madd_epi16(_mm256_shuffle_epi8(rows, right_pairs), right_weights));
}

VECTORS INLINE uint32_t blend_cubic(const uint8_t *corner, size_t stride, const int16_t *weights) {
    __m256i all = _mm256_loadu_si256((const void *)weights);
    __m256i even = weigh_rows(corner, stride, _mm256_shuffle_epi32(all, 0x00), _mm256_shuffle_epi32(all, 0x55));
    __m256i odd = weigh_rows(corner + stride, stride, _mm256_shuffle_epi32(all, 0xAA), _mm256_shuffle_epi32(all, 0xFF));
    __m256i halves = _mm256_add_epi32(even, odd);
    __m128i sums = _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    sums = _mm_srai_epi32(_mm_add_epi32(sums, _mm_set1_epi32(1 << (CUBIC_BITS - 1))), CUBIC_BITS);
    sums = _mm_packs_epi32(sums, sums);
    return _mm_cvtsi128_si32(_mm_packus_epi16(sums, sums));
}
#elif defined(__aarch64__)
#include <arm_neon.h>

INLINE uint32_t as_word(uint16x4_t channels) {
    return vget_lane_u32(vreinterpret_u32_u8(vqmovn_u16(vcombine_u16(channels, channels))), 0);
}

INLINE uint32_t blend_linear(const uint8_t *corner, size_t stride, int32_t across, int32_t down) {
    uint16x8_t pair = vmull_u8(vld1_u8(corner), vdup_n_u8(down));
    pair = vmlal_u8(pair, vld1_u8(corner + stride), vdup_n_u8(down >> 8));
    uint32x4_t sums = vmull_n_u16(vget_low_u16(pair), across);
    sums = vmlal_n_u16(sums, vget_low_u16(vextq_u16(pair, pair, CHANNELS)), across >> 16);
    return as_word(vrshrn_n_u32(sums, 16));
}

INLINE uint32_t blend_cubic(const uint8_t *corner, size_t stride, const int16_t *weights) {
    enum { ZERO = 255 }; /* in a table look-up */
    const uint8x16_t left_pixels = {0, ZERO, 1, ZERO, 2, ZERO, ZERO, ZERO, 3, ZERO, 4, ZERO, 5, ZERO, ZERO, ZERO};
    const uint8x16_t right_pixels = {6, ZERO, 7, ZERO, 8, ZERO, ZERO, ZERO, 9, ZERO, 10, ZERO, 11, ZERO, ZERO, ZERO};
    int32x4_t sums = vdupq_n_s32(0), other_sums = sums;
    for (int y = 0; y < CUBIC_SIDE; y++) {
        uint8x16_t row = vld1q_u8(corner + y * stride);
        int16x8_t left = vreinterpretq_s16_u8(vqtbl1q_u8(row, left_pixels));
        int16x8_t right = vreinterpretq_s16_u8(vqtbl1q_u8(row, right_pixels));
        int16x4_t row_weights = vld1_s16(weights + y * CUBIC_SIDE);
        sums = vmlal_lane_s16(sums, vget_low_s16(left), row_weights, 0);
        sums = vmlal_high_lane_s16(sums, left, row_weights, 1);
        other_sums = vmlal_lane_s16(other_sums, vget_low_s16(right), row_weights, 2);
        other_sums = vmlal_high_lane_s16(other_sums, right, row_weights, 3);
    }
    return as_word(vqrshrun_n_s32(vaddq_s32(sums, other_sums), CUBIC_BITS));
}
#else
/* They are never reached, since `use_vectors` is false. */
#define blend_linear(corner, stride, across, down) 0
#define blend_cubic(corner, stride, weights) 0
#endif

INLINE uint32_t fixed(double position) { return (uint32_t)lrint(position * (1 << FRACTION_BITS)); }

/* Copy the square that pixel `at` comes from, with the fill colour for what lies outside the image. */
INLINE void copy_square(const struct warp *job, const struct line *line, int at, uint32_t side, uint8_t (*square)[LOADED]) {
    const uint32_t left = ((int32_t)(line->left + line->xs[at]) >> FRACTION_BITS) - (side / 2 - 1);
    const uint32_t top = ((int32_t)(line->top + line->ys[at]) >> FRACTION_BITS) - (side / 2 - 1);
    for (uint32_t down = 0, y = top; down < side; down++, y++)
        for (uint32_t across = 0, x = left; across < side; across++, x++) {
            const bool inside = x < job->width && y < job->height;
            const uint8_t *pixel = inside ? job->pixels + (y * job->width + x) * CHANNELS : job->fill;
            memcpy(square[down] + across * CHANNELS, pixel, CHANNELS);
        }
}

/* Each pixel blends a square of `side` source pixels, which is a constant wherever this is inlined. */
VECTORS INLINE void draw_line(const struct warp *job, const struct line *line, int side, uint8_t *to) {
    const int32_t width = job->width, height = job->height, count = line->count;
    const int32_t reach = side == CUBIC_SIDE ? 6 : 3; /* the pixels that a row's load touches */
    int32_t offsets[STRIP], across[STRIP], down[STRIP];
    for (int at = 0; at < count; at++) {
        const int32_t fine_x = (int32_t)(line->left + line->xs[at]) >> (FRACTION_BITS - STEP_BITS);
        const int32_t fine_y = (int32_t)(line->top + line->ys[at]) >> (FRACTION_BITS - STEP_BITS);
        const int32_t x = (fine_x >> STEP_BITS) - (side / 2 - 1), right = fine_x & (STEPS - 1);
        const int32_t y = (fine_y >> STEP_BITS) - (side / 2 - 1), below = fine_y & (STEPS - 1);
        const int32_t inside = (x >= 0) & (x <= width - reach) & (y >= 0) & (y <= height - side);
        const int32_t outside = (x <= -side) | (x >= width) | (y <= -side) | (y >= height);
        offsets[at] = inside ? (y * width + x) * CHANNELS : outside ? FILL : EDGE;
        across[at] = side == CUBIC_SIDE ? right : ((STEPS - right) | right << 16) << (16 - 2 * STEP_BITS);
        down[at] = side == CUBIC_SIDE ? below * STEPS : ((STEPS - below) | below << 8) * 0x10001;
    }
    uint8_t blended[STRIP * CHANNELS + 1], square[CUBIC_SIDE][LOADED] = {{0}};
    for (int at = 0; at < count; at++) {
        const uint8_t *corner = square[0];
        size_t stride = LOADED;
        if (!RARELY(offsets[at] < 0)) {
            corner = job->pixels + offsets[at];
            stride = width * CHANNELS;
        } else if (offsets[at] == EDGE) {
            copy_square(job, line, at, side, square);
        } else {
            memcpy(blended + at * CHANNELS, job->fill, WORD);
            continue;
        }
        const uint32_t pixel = side == CUBIC_SIDE ? blend_cubic(corner, stride, job->cubic_weights[down[at] + across[at]])
                                                  : blend_linear(corner, stride, across[at], down[at]);
        memcpy(blended + at * CHANNELS, &pixel, WORD);
    }
    memcpy(to, blended, count * CHANNELS);
}

VECTORS static void draw_all(const struct warp *shared) {
    const struct warp copy = *shared, *job = &copy; /* no write can change a local copy, so it stays in registers */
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
            job->cubic_weights ? draw_line(job, &line, CUBIC_SIDE, to) : draw_line(job, &line, 2, to);
        }
    }
}

PyObject *warp_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, weights, out;
    Py_ssize_t width;
    struct warp job = {0};
    double *x = job.back[0], *y = job.back[1];
    uint8_t *fill = job.fill;
    if (!PyArg_ParseTuple(args, "y*n((ddd)(ddd))(bbb)y*w*n", &image, &width, x, x + 1, x + 2, y, y + 1, y + 2,
                          fill, fill + 1, fill + 2, &weights, &out, &job.out_width))
        return NULL;
    const bool able = use_vectors(loop_options) && 0 < width && width <= image.len / CHANNELS &&
                      image.len <= INT32_MAX && job.out_width > 0;
    if (weights.len == STEPS * STEPS * sizeof *job.cubic_weights) job.cubic_weights = weights.buf;
    if (able) {
        job.pixels = image.buf, job.width = width, job.height = image.len / CHANNELS / width;
        job.out = out.buf, job.out_height = out.len / CHANNELS / job.out_width;
        Py_BEGIN_ALLOW_THREADS;
        draw_all(&job);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&weights);
    PyBuffer_Release(&out);
    return PyBool_FromLong(able);
}
