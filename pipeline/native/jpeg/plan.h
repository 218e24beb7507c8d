/* A row's random choices: where each output pixel comes from, and how its colour is adjusted. */
#pragma once

#include "color.h"

/* These four are as in steps.py, which says what a step's fields hold. */
enum step_kind {
    PAD,
    CENTER_CROP,
    RANDOM_CROP,
    RESIZED_CROP,
    RESIZE,
    RESIZE_SHORT_SIDE,
    FLIP_COLUMNS,
    FLIP_ROWS,
    COLOR
};

enum filter {
    LINEAR,
    NEAREST,
    AREA,
    /* Those from here on are in convolve.c. */
    CUBIC,
    CUBIC_ROUNDED_ONCE,
    PILLOW_LINEAR,
    PILLOW_CUBIC,
    PILLOW_CUBIC_ACROSS_FIRST,
};

enum border { CONSTANT, EDGE, SYMMETRIC, REFLECT };

struct step {
    uint64_t op_seed;
    int32_t kind, height, width, option;
    double values[8];
};

struct span {
    int start, length;
    bool reversed;
};

/* Along one axis, any crops, flips and one resize come to this: cut `source`, resize it, and cut `result`. */
struct axis {
    struct span source; /* padding makes it reach outside the image */
    int resized;
    struct span result;
};

/* The position that lies `offset` along the span, in its own direction. */
INLINE int locate(struct span span, int offset) {
    return span.start + (span.reversed ? span.length - 1 - offset : offset);
}

/* The output position that comes `count`th when the source is read from its start. */
INLINE int in_source_order(const struct axis *axis, int count) {
    return axis->source.reversed != axis->result.reversed ? axis->result.length - 1 - count : count;
}

struct plan {
    struct axis rows, columns;
    enum filter filter;
    enum border border;
    uint8_t fill[CHANNELS];
    struct color_change color;
};

/* False if a crop does not fit, which the plain transforms then pad or refuse. With ONE_SERIES in `options`, all steps
 * draw from the series whose state is `key`, and advance it. */
bool draw_plan(struct plan *plan, const struct step *steps, int count, uint64_t *key, int options, int height,
               int width);
