#include "resize.h"

#include <limits.h>
#include <math.h>

/* Beyond the ends OpenCV takes the last column whole, but blends the last row with itself, which rounds otherwise. */
INLINE struct tap tap_at(const struct axis *axis, enum filter filter, int position, bool is_column) {
    int last = axis->source.length - 1, resized = locate(axis->result, position);
    if (axis->resized == axis->source.length) {
        int same = locate(axis->source, resized);
        return (struct tap){same, same, {1 << WEIGHT_BITS, 0}};
    }
    double growth = (double)axis->resized / axis->source.length, scale = 1 / growth;
    float centre = (float)((resized + 0.5) * scale - 0.5);
    int before = filter == LINEAR ? (int)centre - (centre < 0) : (int)(resized * scale);
    float share = centre - before;
    if (filter == AREA) {
        float overlap = (float)(resized + 1 - (before + 1) * growth);
        share = overlap <= 0 ? 0 : overlap - (int)overlap;
    }
    if (filter == NEAREST || (is_column && (before < 0 || before >= last))) share = 0;
    int16_t near = lrintf((1 - share) * (1 << WEIGHT_BITS)), far = lrintf(share * (1 << WEIGHT_BITS));
    int first = locate(axis->source, clamp(before, 0, last)), second = locate(axis->source, clamp(before + 1, 0, last));
    return first <= second ? (struct tap){first, second, {near, far}} : (struct tap){second, first, {far, near}};
}

static struct span needed_span(const struct axis *axis, enum filter filter) {
    struct tap one_end = tap_at(axis, filter, 0, false), other_end = tap_at(axis, filter, axis->result.length - 1, false);
    int start = smaller(one_end.first, other_end.first);
    return (struct span){start, larger(one_end.second, other_end.second) - start + 1, false};
}

struct box needed_box(const struct plan *plan) {
    struct span rows = needed_span(&plan->rows, plan->filter), columns = needed_span(&plan->columns, plan->filter);
    return (struct box){rows.start, columns.start, rows.length, columns.length};
}

static const struct blenders *choose_blenders(int options) {
#if defined(__x86_64__)
    if (use_vectors(options)) return &AVX2_BLENDERS;
#elif defined(__aarch64__)
    if (use_vectors(options)) return &NEON_BLENDERS;
#endif
    return &PORTABLE_BLENDERS;
}

INLINE int output_row(const struct resizer *self) { return in_source_order(&self->plan->rows, self->done); }

static void move_to(struct resizer *self, int done) {
    self->done = done;
    self->next = done < self->planes.height ? tap_at(&self->plan->rows, self->plan->filter, output_row(self), false)
                                            : (struct tap){INT_MAX, INT_MAX, {0}};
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

INLINE void mirror(uint8_t *restrict values, size_t count, uint8_t *restrict spare) {
    memcpy(spare, values, count);
    for (size_t x = 0; x < count; x++) values[x] = spare[count - 1 - x];
}

/* In place of `take_row`, where the size does not change and the box is just the needed one. */
VECTORS static void take_row_as_it_is(struct sink *sink, int y, const uint8_t *row) {
    const struct resizer *self = (struct resizer *)sink;
    const struct axis *columns = &self->plan->columns;
    y = in_source_order(&self->plan->rows, y);
    split_pixels(row, &self->planes, y);
    if (columns->source.reversed == columns->result.reversed) return;
    for (int channel = 0; channel < CHANNELS; channel++)
        mirror(planes_row(&self->planes, y) + channel * self->planes.pitch, self->planes.width, (uint8_t *)self->sums[0]);
}

bool resizer_start(struct resizer *self, const struct plan *plan, struct box box, struct buffer *memory, int options) {
    struct planes planes = planes_of(plan->rows.result.length, plan->columns.result.length);
    int pitch = planes.pitch;
    size_t row_values = (size_t)CHANNELS * pitch;
    size_t taps_size = pitch * (sizeof(int32_t) + 2 * sizeof(int16_t)), sums_size = 2 * row_values * sizeof(int16_t);
    int32_t *offsets = buffer_reserve(memory, taps_size + sums_size + planes_size(&planes));
    if (!offsets) return false;
    int16_t *weights = (int16_t *)(offsets + pitch), *sums = weights + 2 * pitch;
    for (int x = 0; x < pitch; x++) {
        struct tap tap = tap_at(&plan->columns, plan->filter, smaller(x, planes.width - 1), true);
        offsets[x] = (tap.first - box.left) * CHANNELS;
        memcpy(weights + 2 * x, tap.weights, sizeof tap.weights);
    }
    planes.values = (uint8_t *)(sums + 2 * row_values);
    bool keeps_size = plan->rows.resized == plan->rows.source.length && box.height == planes.height &&
                      plan->columns.resized == plan->columns.source.length && box.width == planes.width;
    *self = (struct resizer){
        .sink = {keeps_size && use_vectors(options) ? take_row_as_it_is : take_row},
        .planes = planes,
        .blend = choose_blenders(options),
        .plan = plan,
        .top = box.top,
        .columns = {offsets, weights, pitch},
        .sums = {sums, sums + row_values},
    };
    return true;
}
