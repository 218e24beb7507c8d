#include "resize.h"

#include <math.h>

#include "blend.h"

/* The two source positions, `first` <= `second`, that an output position blends. */
struct tap {
    int first, second;
    int16_t weights[2];
};

INLINE int locate(struct span span, int offset) { return span.start + (span.reversed ? span.length - 1 - offset : offset); }

/* Beyond the ends OpenCV takes the last column whole, but blends the last row with itself, which rounds otherwise. */
INLINE struct tap tap_at(const struct axis *axis, int position, bool is_column) {
    int last = axis->source.length - 1, resized = locate(axis->result, position);
    if (axis->resized == axis->source.length) {
        int same = locate(axis->source, resized);
        return (struct tap){same, same, {1 << WEIGHT_BITS, 0}};
    }
    double scale = 1 / ((double)axis->resized / axis->source.length);
    float centre = (float)((resized + 0.5) * scale - 0.5);
    int before = (int)centre - (centre < 0);
    float share = is_column && (before < 0 || before >= last) ? 0 : centre - before;
    int16_t near = lrintf((1 - share) * (1 << WEIGHT_BITS)), far = lrintf(share * (1 << WEIGHT_BITS));
    int first = locate(axis->source, clamp(before, 0, last)), second = locate(axis->source, clamp(before + 1, 0, last));
    return first <= second ? (struct tap){first, second, {near, far}} : (struct tap){second, first, {far, near}};
}

static struct span needed_span(const struct axis *axis) {
    struct tap one_end = tap_at(axis, 0, false), other_end = tap_at(axis, axis->result.length - 1, false);
    int start = smaller(one_end.first, other_end.first);
    return (struct span){start, larger(one_end.second, other_end.second) - start + 1, false};
}

struct box needed_box(const struct plan *plan) {
    struct span rows = needed_span(&plan->rows), columns = needed_span(&plan->columns);
    return (struct box){rows.start, columns.start, rows.length, columns.length};
}

static const struct blenders *choose_blenders(int options) {
#if defined(__x86_64__)
    if (use_avx2(options)) return &AVX2_BLENDERS;
#elif defined(__aarch64__)
    if (options & VECTORISED) return &NEON_BLENDERS;
#endif
    return &PORTABLE_BLENDERS;
}

bool resize_image(const struct plan *plan, struct image image, struct box box, struct buffer *memory,
                  struct planes *planes, int options) {
    int height = plan->rows.result.length, width = plan->columns.result.length;
    int pitch = (width + VECTOR_COLUMNS - 1) / VECTOR_COLUMNS * VECTOR_COLUMNS;
    size_t row_values = (size_t)CHANNELS * pitch;
    size_t taps_size = pitch * (sizeof(int32_t) + 2 * sizeof(int16_t)), sums_size = 2 * row_values * sizeof(int16_t);
    int32_t *offsets = buffer_reserve(memory, taps_size + sums_size + row_values * height);
    if (!offsets) return false;
    struct column_taps taps = {offsets, (int16_t *)(offsets + pitch), pitch};
    int16_t *sums[2] = {taps.weights + 2 * pitch, taps.weights + 2 * pitch + row_values};
    *planes = (struct planes){(uint8_t *)(sums[1] + row_values), height, width, pitch};

    for (int x = 0; x < pitch; x++) {
        struct tap tap = tap_at(&plan->columns, smaller(x, width - 1), true);
        taps.offsets[x] = (tap.first - box.left) * CHANNELS;
        taps.weights[2 * x] = tap.weights[0];
        taps.weights[2 * x + 1] = tap.weights[1];
    }

    /* An even and an odd source row are held with their columns blended, and serve as long as they can. */
    const struct blenders *blend = choose_blenders(options);
    int held[2] = {-1, -1};
    for (int y = 0; y < height; y++) {
        struct tap tap = tap_at(&plan->rows, y, false);
        int rows[2] = {tap.first - box.top, tap.second - box.top};
        for (int i = 0; i < 2; i++) {
            if (held[rows[i] & 1] == rows[i]) continue;
            held[rows[i] & 1] = rows[i];
            blend->columns(image.pixels + rows[i] * image.stride, &taps, sums[rows[i] & 1]);
        }
        blend->rows(sums[rows[0] & 1], sums[rows[1] & 1], tap.weights, row_values, planes_row(planes, y));
    }
    return true;
}
