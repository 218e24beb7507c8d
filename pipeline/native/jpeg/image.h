/* The views of pixels that the stages hand to each other, and the memory behind them. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "options.h"

enum {
    CHANNELS = 3,
    SLACK = 8,           /* the resize loads eight bytes for two pixels */
    VECTOR_COLUMNS = 32, /* planes are padded to whole vectors */
};

struct box {
    int top, left, height, width;
};

INLINE bool is_inside(struct box box, int height, int width) {
    return box.top >= 0 && box.left >= 0 && box.height > 0 && box.width > 0 && box.height <= height - box.top &&
           box.width <= width - box.left;
}

/* Takes the rows of a box from the top, so that the box is never held whole. Row 0 may come again, to start afresh.
 * A row is RGB pixels side by side, with SLACK readable bytes after the last. */
struct sink {
    void (*take)(struct sink *sink, int y, const uint8_t *row);
};

/* A sink that copies the rows one after another. */
struct copier {
    struct sink sink;
    uint8_t *to;
    size_t row_size;
};

static inline void copy_row(struct sink *sink, int y, const uint8_t *row) {
    struct copier *copier = (struct copier *)sink;
    memcpy(copier->to + y * copier->row_size, row, copier->row_size);
}

INLINE struct copier copier_to(uint8_t *to, int width) {
    return (struct copier){{copy_row}, to, (size_t)width * CHANNELS};
}

/* Each row holds its red, then its green, then its blue values, `pitch` bytes of each. */
struct planes {
    uint8_t *values;
    int height, width, pitch;
};

INLINE uint8_t *planes_row(const struct planes *planes, int y) {
    return planes->values + (size_t)y * CHANNELS * planes->pitch;
}

/* With no memory yet. */
INLINE struct planes planes_of(int height, int width) {
    return (struct planes){NULL, height, width, (width + VECTOR_COLUMNS - 1) / VECTOR_COLUMNS * VECTOR_COLUMNS};
}

INLINE size_t planes_size(const struct planes *planes) { return (size_t)planes->height * CHANNELS * planes->pitch; }

/* Make row `y` from RGB pixels side by side. */
INLINE void split_pixels(const uint8_t *restrict pixels, const struct planes *planes, int y) {
    uint8_t *row = planes_row(planes, y);
    uint8_t *restrict red = row, *restrict green = row + planes->pitch, *restrict blue = row + 2 * planes->pitch;
    for (size_t x = 0, width = planes->width; x < width; x++) {
        red[x] = pixels[x * CHANNELS];
        green[x] = pixels[x * CHANNELS + 1];
        blue[x] = pixels[x * CHANNELS + 2];
    }
}

/* Memory that a thread keeps from one image to the next, because touching fresh pages is slow. */
struct buffer {
    uint8_t *bytes;
    size_t size;
};

INLINE void buffer_free(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

/* At least `size` bytes, or NULL. The old contents are lost. */
INLINE void *buffer_reserve(struct buffer *buffer, size_t size) {
#ifdef __SANITIZE_ADDRESS__
    buffer_free(buffer); /* so that the sanitizer sees the exact bounds */
#endif
    if (size > buffer->size) {
        buffer_free(buffer);
        if ((buffer->bytes = malloc(size))) buffer->size = size;
    }
    return buffer->bytes;
}

INLINE int smaller(int a, int b) { return a < b ? a : b; }
INLINE int larger(int a, int b) { return a > b ? a : b; }
INLINE int clamp(int value, int low, int high) { return smaller(larger(value, low), high); }
