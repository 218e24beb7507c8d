/* Pixels that are decoded already, as a source of rows. */
#pragma once

#include "plan.h"

/* RGB bytes as NumPy lays them out: strides between rows, columns and channels, of any sign. */
struct array {
    const uint8_t *pixels;
    int height, width;
    ptrdiff_t strides[3];
};

/* Give `sink` a box of the array, padded as the plan says. False if memory runs out. */
bool read_array(const struct array *array, const struct plan *plan, struct box box, struct buffer *memory,
                struct sink *sink);
