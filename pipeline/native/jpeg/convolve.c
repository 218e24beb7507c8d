/* The weights and the rounding are those of each library, so the pixels are too. native_resize.py checks that. */
#include "convolve.h"

#include <limits.h>
#include <math.h>

enum {
    OPENCV_BITS = 11,
    OPENCV_TAPS = 4,
    OPENCV_VECTOR = 8, /* it sums down in floats for whole vectors of this many values, and the rest in integers */
    PILLOW_BITS = 22,
    SPARE_VALUES = 8, /* a pixel is loaded and stored as four values, and the next pixel overwrites the fourth */
};

typedef int32_t pixel_sums __attribute__((vector_size(16), aligned(4), may_alias));

/* OpenCV's builds for Arm round a product and the sum after it once, and those for x86-64 round each. */
INLINE float multiply_add(enum filter filter, float a, float b, float c) {
    return filter == CUBIC_ROUNDED_ONCE ? fmaf(a, b, c) : a * b + c;
}

INLINE bool is_opencvs(enum filter filter) { return filter == CUBIC || filter == CUBIC_ROUNDED_ONCE; }

/* Keys's convolution kernel (1981) with a = -3/4, within one pixel of its centre. */
INLINE float inner_cubic(enum filter filter, float x) {
    return multiply_add(filter, multiply_add(filter, 1.25f, x, -2.25f) * x, x, 1);
}

static void opencv_window(struct window *window, enum filter filter, int resized, double scale) {
    float centre = (float)((resized + 0.5) * scale - 0.5);
    int before = (int)centre - (centre < 0);
    float share = centre - before, far = share + 1;
    float outer = multiply_add(filter, multiply_add(filter, multiply_add(filter, -0.75f, far, 3.75f), far, -6), far, 3);
    float weights[OPENCV_TAPS] = {outer, inner_cubic(filter, share), inner_cubic(filter, 1 - share)};
    weights[3] = 1 - weights[0] - weights[1] - weights[2];
    window->first = before - 1;
    window->count = OPENCV_TAPS;
    for (int tap = 0; tap < OPENCV_TAPS; tap++) window->weights[tap] = lrintf(weights[tap] * (1 << OPENCV_BITS));
}

/* A triangle, or Keys's kernel with a = -1/2. */
INLINE double pillow_weight(enum filter filter, double x) {
    if (filter == PILLOW_LINEAR) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* Shrinking widens Pillow's filters, which is what smooths. */
INLINE double pillow_stretch(const struct axis *axis) {
    return axis->source.length > axis->resized ? (double)axis->source.length / axis->resized : 1;
}

INLINE double pillow_reach(const struct axis *axis, enum filter filter) {
    return (filter == PILLOW_LINEAR ? 1 : 2) * pillow_stretch(axis);
}

static void pillow_window(struct window *window, enum filter filter, int resized, const struct axis *axis) {
    double centre = (resized + 0.5) * ((double)axis->source.length / axis->resized);
    double reach = pillow_reach(axis, filter), step = 1 / pillow_stretch(axis), weights[MOST_TAPS], total = 0;
    window->first = larger((int)(centre - reach + 0.5), 0);
    window->count = smaller((int)(centre + reach + 0.5), axis->source.length) - window->first;
    for (int tap = 0; tap < window->count; tap++) {
        weights[tap] = pillow_weight(filter, fabs((window->first + tap - centre + 0.5) * step));
        total += weights[tap];
    }
    for (int tap = 0; tap < window->count; tap++) {
        double weight = weights[tap] / total;
        window->weights[tap] = (int)(weight * (1 << PILLOW_BITS) + copysign(0.5, weight));
    }
}

INLINE int position_of_tap(const struct window *window, const struct axis *axis, int tap) {
    return locate(axis->source, clamp(window->first + tap, 0, axis->source.length - 1));
}

static void find_window(struct window *window, const struct axis *axis, enum filter filter, int position) {
    int resized = locate(axis->result, position);
    if (is_opencvs(filter))
        opencv_window(window, filter, resized, 1 / ((double)axis->resized / axis->source.length));
    else
        pillow_window(window, filter, resized, axis);
    int one_end = position_of_tap(window, axis, 0), other_end = position_of_tap(window, axis, window->count - 1);
    window->lowest = smaller(one_end, other_end);
    window->highest = larger(one_end, other_end);
}

/* No window has more. */
static int count_taps(const struct axis *axis, enum filter filter) {
    return is_opencvs(filter) ? OPENCV_TAPS : (int)(2 * pillow_reach(axis, filter) + 0.001) + 1;
}

/* Pillow filters down first, which rounds otherwise, where the height shrinks much more than the width. */
static bool may_go_down_first(const struct plan *plan) {
    int64_t height = plan->rows.source.length, width = plan->columns.source.length;
    int64_t fewer_rows = height - plan->rows.resized, fewer_columns = width - plan->columns.resized;
    return fewer_rows > 0 && (fewer_rows > 2 * fewer_columns || height > 100 * width);
}

static struct span needed_span(const struct axis *axis, enum filter filter) {
    struct window one_end, other_end;
    find_window(&one_end, axis, filter, 0);
    find_window(&other_end, axis, filter, axis->result.length - 1);
    int start = smaller(one_end.lowest, other_end.lowest);
    return (struct span){start, larger(one_end.highest, other_end.highest) - start + 1, false};
}

struct box convolved_box(const struct plan *plan) {
    enum filter filter = plan->filter;
    if (larger(count_taps(&plan->rows, filter), count_taps(&plan->columns, filter)) > MOST_TAPS) return (struct box){0};
    if ((filter == PILLOW_LINEAR || filter == PILLOW_CUBIC) && may_go_down_first(plan)) return (struct box){0};
    struct span rows = needed_span(&plan->rows, filter), columns = needed_span(&plan->columns, filter);
    return (struct box){rows.start, columns.start, rows.length, columns.length};
}

INLINE int32_t *recent_row(const struct convolver *self, int y) {
    int slot = (y - self->box.top) % self->row_taps;
    return self->recent + (size_t)slot * (self->planes.width * CHANNELS + SPARE_VALUES);
}

INLINE uint8_t from_fixed(int32_t sum) { return clamp((sum + (1 << (PILLOW_BITS - 1))) >> PILLOW_BITS, 0, 255); }

/* Where `taps` is a constant, the inner loop is unrolled. */
INLINE void sum_columns(const struct convolver *self, int taps, int32_t *restrict to) {
    const int32_t *weights = self->weights, *offsets = self->offsets, *widened = self->widened;
    for (int x = 0, width = self->planes.width; x < width; x++, weights += taps, to += CHANNELS) {
        const int32_t *from = widened + offsets[x];
        pixel_sums sums = {0};
        for (int tap = 0; tap < taps; tap++) sums += *(const pixel_sums *)(from + tap * CHANNELS) * weights[tap];
        *(pixel_sums *)to = sums;
    }
}

INLINE void widen(const uint8_t *restrict bytes, int count, int32_t *restrict to) {
    for (int at = 0; at < count; at++) to[at] = bytes[at];
}

INLINE void filter_across(const struct convolver *self, const uint8_t *row, int32_t *restrict to) {
    widen(row, self->box.width * CHANNELS, self->widened);
    switch (self->column_taps) {
    case 3: sum_columns(self, 3, to); break;
    case 4: sum_columns(self, 4, to); break;
    default: sum_columns(self, self->column_taps, to);
    }
    if (is_opencvs(self->plan->filter)) return;
    for (int at = 0, count = self->planes.width * CHANNELS; at < count; at++) to[at] = from_fixed(to[at]);
}

INLINE void filter_down_as_pillow(const struct convolver *self, uint8_t *restrict pixels) {
    int32_t *restrict sums = self->sums;
    int count = self->planes.width * CHANNELS;
    memset(sums, 0, count * sizeof *sums);
    for (int tap = 0; tap < self->next.count; tap++) {
        const int32_t *restrict row = recent_row(self, position_of_tap(&self->next, &self->plan->rows, tap));
        int32_t weight = self->next.weights[tap];
        for (int at = 0; at < count; at++) sums[at] += row[at] * weight;
    }
    for (int at = 0; at < count; at++) pixels[at] = from_fixed(sums[at]);
}

INLINE void filter_down_as_opencv(const struct convolver *self, enum filter filter, uint8_t *restrict pixels) {
    const int32_t *rows[OPENCV_TAPS];
    float weights[OPENCV_TAPS];
    for (int tap = 0; tap < OPENCV_TAPS; tap++) {
        rows[tap] = recent_row(self, position_of_tap(&self->next, &self->plan->rows, tap));
        weights[tap] = self->next.weights[tap] * (1.0f / (1 << 2 * OPENCV_BITS));
    }
    for (int at = 0, count = self->planes.width * CHANNELS; at < count; at++) {
        float sum = rows[3][at] * weights[3];
        for (int tap = 2; tap >= 0; tap--) sum = multiply_add(filter, rows[tap][at], weights[tap], sum);
        pixels[at] = to_byte(sum);
    }

    const struct axis *columns = &self->plan->columns;
    int values = columns->resized * CHANNELS;
    for (int value = values - values % OPENCV_VECTOR; value < values; value++) {
        int offset = value / CHANNELS - columns->result.start;
        if (offset < 0 || offset >= columns->result.length) continue;
        int at = (columns->result.reversed ? columns->result.length - 1 - offset : offset) * CHANNELS + value % CHANNELS;
        int32_t sum = 0;
        for (int tap = 0; tap < OPENCV_TAPS; tap++) sum += rows[tap][at] * self->next.weights[tap];
        pixels[at] = from_fixed(sum);
    }
}

static void move_to(struct convolver *self, int done) {
    const struct axis *rows = &self->plan->rows;
    self->done = done;
    if (done < self->planes.height)
        find_window(&self->next, rows, self->plan->filter, in_source_order(rows, done));
    else
        self->next.lowest = self->next.highest = INT_MAX;
}

INLINE void take_row(struct sink *sink, int y, const uint8_t *row) {
    struct convolver *self = (struct convolver *)sink;
    if (y == 0) move_to(self, 0);
    y += self->box.top;
    if (y < self->next.lowest) return;
    filter_across(self, row, recent_row(self, y));
    for (; self->next.highest <= y; move_to(self, self->done + 1)) {
        if (self->plan->filter == CUBIC)
            filter_down_as_opencv(self, CUBIC, self->pixels);
        else if (self->plan->filter == CUBIC_ROUNDED_ONCE)
            filter_down_as_opencv(self, CUBIC_ROUNDED_ONCE, self->pixels);
        else
            filter_down_as_pillow(self, self->pixels);
        split_pixels(self->pixels, &self->planes, in_source_order(&self->plan->rows, self->done));
    }
}

static void take_row_portable(struct sink *sink, int y, const uint8_t *row) { take_row(sink, y, row); }
VECTORS static void take_row_vectors(struct sink *sink, int y, const uint8_t *row) { take_row(sink, y, row); }

bool convolver_start(struct convolver *self, const struct plan *plan, struct box box, struct buffer *memory,
                     int options) {
    self->sink.take = use_vectors(options) ? take_row_vectors : take_row_portable;
    self->planes = planes_of(plan->rows.result.length, plan->columns.result.length);
    self->plan = plan;
    self->box = box;
    self->column_taps = count_taps(&plan->columns, plan->filter);
    self->row_taps = count_taps(&plan->rows, plan->filter);

    size_t width = self->planes.width, taps = self->column_taps, row_values = width * CHANNELS + SPARE_VALUES;
    size_t widened_values = (box.width + taps) * CHANNELS + SPARE_VALUES;
    size_t values = width + width * taps + widened_values + (self->row_taps + 1) * row_values;
    self->offsets = buffer_reserve(memory, values * sizeof(int32_t) + row_values + planes_size(&self->planes));
    if (!self->offsets) return false;
    self->weights = self->offsets + width;
    self->widened = self->weights + width * taps;
    self->recent = self->widened + widened_values;
    self->sums = self->recent + self->row_taps * row_values;
    self->pixels = (uint8_t *)(self->sums + row_values);
    self->planes.values = self->pixels + row_values;
    memset(self->weights, 0, (width * taps + widened_values) * sizeof(int32_t));

    struct window window;
    for (size_t x = 0; x < width; x++) {
        find_window(&window, &plan->columns, plan->filter, x);
        self->offsets[x] = (window.lowest - box.left) * CHANNELS;
        for (int tap = 0; tap < window.count; tap++)
            self->weights[x * taps + position_of_tap(&window, &plan->columns, tap) - window.lowest] += window.weights[tap];
    }
    return true;
}
