/* A row's random choices: where each output pixel comes from, and how its colour is adjusted. */
#pragma once

#include "color.h"

/* These three are as in steps.py, which says what a step's fields hold. */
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

struct plan {
    struct axis rows, columns;
    enum border border;
    uint8_t fill[CHANNELS];
    struct color_change color;
};

/* False if a crop does not fit, which the plain transforms then pad or refuse. */
bool draw_plan(struct plan *plan, const struct step *steps, int count, uint64_t key, int height, int width);
