/* Resizing with the filters that reach past two pixels: OpenCV's bicubic, and Pillow's bilinear and bicubic. */
#pragma once

#include "plan.h"

enum { MOST_TAPS = 256 }; /* enough to shrink a side 60 times */

/* The positions in the source's span that one output position sums. Those past an end stand for the pixel at it. */
struct window {
    int first, count;
    int lowest, highest; /* the same in the image's own positions, whichever way the span runs */
    int32_t weights[MOST_TAPS];
};

/* A sink that fills `planes`. It filters each row across as it arrives, and keeps the latest ones to filter down. */
struct convolver {
    struct sink sink;
    struct planes planes;
    const struct plan *plan;
    struct box box;
    int column_taps, row_taps;
    int32_t *offsets, *weights; /* for each output column: its first value in `widened`, and `column_taps` weights */
    int32_t *widened, *recent, *sums;
    uint8_t *pixels;
    int done; /* output rows, counted in the source's direction */
    struct window next;
};

/* The part of the source that the result depends on. It is empty where the plan is left to the plain transforms. */
struct box convolved_box(const struct plan *plan);

/* For the rows of `box`, which must hold the needed one. False if memory runs out. */
bool convolver_start(struct convolver *convolver, const struct plan *plan, struct box box, struct buffer *memory,
                     int options);
