/* Resizing between two pixels, with the arithmetic of OpenCV's INTER_LINEAR, INTER_NEAREST and growing INTER_AREA. */
#pragma once

#include "blend.h"
#include "plan.h"

/* The part of the source that the result depends on. */
struct box needed_box(const struct plan *plan);

/* The two source positions, `first` <= `second`, that an output position blends. */
struct tap {
    int first, second;
    int16_t weights[2];
};

/* A sink that fills `planes`. */
struct resizer {
    struct sink sink;
    struct planes planes;
    const struct blenders *blend;
    const struct plan *plan;
    int top;
    struct column_taps columns;
    int16_t *sums[2]; /* the latest even and odd source rows, with their columns blended */
    int done;         /* output rows, counted in the source's direction */
    struct tap next;
};

/* For the rows of `box`, which must hold the needed one. False if memory runs out. */
bool resizer_start(struct resizer *resizer, const struct plan *plan, struct box box, struct buffer *memory,
                   int options);
