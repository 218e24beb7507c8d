#include "arrays.h"

#include "fetch.h"

enum { ROWS_AHEAD = 2 };

/* Which of `length` positions gives the pixel at `position`, or -1 for the fill colour. */
static int bordered(int position, int length, enum border border) {
    if (position >= 0 && position < length) return position;
    if (border == CONSTANT) return -1;
    if (border == EDGE || length == 1) return clamp(position, 0, length - 1);
    int period = border == SYMMETRIC ? 2 * length : 2 * length - 2, phase = (position % period + period) % period;
    return phase < length ? phase : period - phase - (border == SYMMETRIC);
}

static void copy_pixels(uint8_t *restrict to, const uint8_t *from, int count, const ptrdiff_t strides[3]) {
    if (strides[1] == CHANNELS && strides[2] == 1) {
        memcpy(to, from, (size_t)count * CHANNELS);
        return;
    }
    for (int x = 0; x < count; x++)
        for (int channel = 0; channel < CHANNELS; channel++) *to++ = from[x * strides[1] + channel * strides[2]];
}

bool read_array(const struct array *array, const struct plan *plan, struct box box, struct buffer *memory,
                struct sink *sink) {
    uint8_t *pixels = buffer_reserve(memory, (size_t)box.width * CHANNELS + SLACK);
    if (!pixels) return false;
    for (int y = 0; y < box.height; y++) {
        int row = bordered(box.top + y, array->height, plan->border);
        /* The CPU fetches ahead only within a page, which a few rows fill. */
        ptrdiff_t later = (row + ROWS_AHEAD) * array->strides[0] + box.left * array->strides[1];
        for (int at = 0; at < box.width * CHANNELS; at += CACHE_LINE) fetch(array->pixels, later + at);
        for (int x = box.left, end = box.left + box.width, count; x < end; x += count) {
            int column = bordered(x, array->width, plan->border);
            uint8_t *to = pixels + (x - box.left) * CHANNELS;
            bool filled = row < 0 || column < 0;
            count = !filled && column == x ? smaller(end, array->width) - x : 1;
            if (filled)
                memcpy(to, plan->fill, CHANNELS);
            else
                copy_pixels(to, array->pixels + row * array->strides[0] + column * array->strides[1], count,
                            array->strides);
        }
        sink->take(sink, y, pixels);
    }
    return true;
}
