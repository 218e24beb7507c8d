/* The views of pixels that the stages hand to each other, and the memory behind them. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "options.h"

enum {
    CHANNELS = 3,
    SLACK = 8,           /* the resize loads eight bytes for two pixels */
    VECTOR_COLUMNS = 32, /* planes are padded to whole vectors */
};

struct box {
    int top, left, height, width;
};

/* RGB pixels side by side, with SLACK readable bytes after the last. */
struct image {
    const uint8_t *pixels;
    size_t stride;
};

/* Each row holds its red, then its green, then its blue values, `pitch` bytes of each. */
struct planes {
    uint8_t *values;
    int height, width, pitch;
};

INLINE uint8_t *planes_row(const struct planes *planes, int y) {
    return planes->values + (size_t)y * CHANNELS * planes->pitch;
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
