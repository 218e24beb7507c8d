#include "resize.h"

#include <limits.h>
#include <math.h>

INLINE int locate(struct span span, int offset) {
    return span.start + (span.reversed ? span.length - 1 - offset : offset);
}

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

INLINE int output_row(const struct resizer *self) {
    bool upside_down = self->rows->source.reversed != self->rows->result.reversed;
    return upside_down ? self->planes.height - 1 - self->done : self->done;
}

static void move_to(struct resizer *self, int done) {
    self->done = done;
    self->next =
        done < self->planes.height ? tap_at(self->rows, output_row(self), false) : (struct tap){INT_MAX, INT_MAX, {0}};
}

static void take_row(struct sink *sink, int y, const uint8_t *row) {
    struct resizer *self = (struct resizer *)sink;
    if (y == 0) move_to(self, 0);
    y += self->top;
    if (y < self->next.first) return;
    self->blend->columns(row, &self->columns, self->sums[y & 1]);
    for (; self->next.second == y; move_to(self, self->done + 1))
        self->blend->rows(self->sums[self->next.first & 1], self->sums[y & 1], self->next.weights,
                          CHANNELS * self->planes.pitch, planes_row(&self->planes, output_row(self)));
}

bool resizer_start(struct resizer *self, const struct plan *plan, struct box box, struct buffer *memory, int options) {
    int height = plan->rows.result.length, width = plan->columns.result.length;
    int pitch = (width + VECTOR_COLUMNS - 1) / VECTOR_COLUMNS * VECTOR_COLUMNS;
    size_t row_values = (size_t)CHANNELS * pitch;
    size_t taps_size = pitch * (sizeof(int32_t) + 2 * sizeof(int16_t)), sums_size = 2 * row_values * sizeof(int16_t);
    int32_t *offsets = buffer_reserve(memory, taps_size + sums_size + row_values * height);
    if (!offsets) return false;
    int16_t *weights = (int16_t *)(offsets + pitch), *sums = weights + 2 * pitch;
    for (int x = 0; x < pitch; x++) {
        struct tap tap = tap_at(&plan->columns, smaller(x, width - 1), true);
        offsets[x] = (tap.first - box.left) * CHANNELS;
        memcpy(weights + 2 * x, tap.weights, sizeof tap.weights);
    }
    *self = (struct resizer){
        .sink = {take_row},
        .planes = {(uint8_t *)(sums + 2 * row_values), height, width, pitch},
        .blend = choose_blenders(options),
        .rows = &plan->rows,
        .top = box.top,
        .columns = {offsets, weights, pitch},
        .sums = {sums, sums + row_values},
    };
    return true;
}
