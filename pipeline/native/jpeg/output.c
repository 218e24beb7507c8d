#include "output.h"

#include <math.h>

#include "fetch.h"

enum { BYTES = 256, AHEAD = 2048 /* bytes that are prefetched */ };

/* `size` is a constant wherever this is inlined, which makes each copy one move. */
INLINE void look_up(const struct output *output, const struct planes *planes, uint8_t *out, size_t size) {
    size_t height = planes->height, width = planes->width;
    for (size_t y = 0; y < height; y++) {
        for (size_t channel = 0; channel < CHANNELS; channel++) {
            const uint8_t *from = planes_row(planes, y) + channel * planes->pitch;
            const uint8_t *table = (const uint8_t *)output->table + channel * BYTES * size;
            size_t start = output->channels_first ? (channel * height + y) * width : y * width * CHANNELS + channel;
            size_t step = output->channels_first ? size : CHANNELS * size;
            uint8_t *to = out + start * size;
#pragma GCC unroll 8
            for (size_t x = 0; x < width; x++) memcpy(to + x * step, table + from[x] * size, size);
        }
    }
}

/* Vectors divide slowly. Multiplying by the inverse and correcting by the remainder nearly always rounds the same. */
INLINE float evaluate(struct formula formula, int byte) {
    float centred = fmaf(byte, formula.scale, formula.shift) - formula.mean, inverse = 1 / formula.deviation;
    float quotient = centred * inverse;
    return fmaf(fmaf(-quotient, formula.deviation, centred), inverse, quotient);
}

/* False, with nothing written, unless the formulas give every bit of the table. */
VECTORS static bool compute_planes(const struct output *output, const struct planes *planes, float *restrict out) {
    float table[CHANNELS][BYTES];
    for (int channel = 0; channel < CHANNELS; channel++)
        for (int byte = 0; byte < BYTES; byte++) table[channel][byte] = evaluate(output->formulas[channel], byte);
    if (memcmp(table, output->table, sizeof table)) return false;

    for (int channel = 0; channel < CHANNELS; channel++) {
        struct formula formula = output->formulas[channel];
        for (int y = 0; y < planes->height; y++, out += planes->width) {
            const uint8_t *from = planes_row(planes, y) + channel * planes->pitch;
            for (size_t at = 0; at < planes->width * sizeof *out; at += CACHE_LINE) fetch(out, AHEAD + at);
            for (int x = 0; x < planes->width; x++) out[x] = evaluate(formula, from[x]);
        }
    }
    return true;
}

/* False, with nothing written, unless the table leaves every byte as it is. */
VECTORS static bool interleave(const struct output *output, const struct planes *planes, uint8_t *restrict out) {
    const uint8_t *table = output->table;
    uint8_t changed = 0;
    for (int at = 0; at < CHANNELS * BYTES; at++) changed |= table[at] ^ (uint8_t)at;
    if (changed) return false;

    const size_t width = planes->width, pitch = planes->pitch;
    for (int y = 0; y < planes->height; y++, out += width * CHANNELS) {
        const uint8_t *from = planes_row(planes, y);
        for (size_t at = 0; at < width * CHANNELS; at += CACHE_LINE) fetch(out + at, 2 * width * CHANNELS);
        for (size_t x = 0; x < width; x++)
            for (size_t channel = 0; channel < CHANNELS; channel++) out[x * CHANNELS + channel] = from[channel * pitch + x];
    }
    return true;
}

bool write_output(const struct output *output, const struct planes *planes, void *out, int options) {
    bool float_planes = output->channels_first && output->item_size == sizeof(float);
    if (float_planes && use_vectors(options) && compute_planes(output, planes, out)) return true;
    bool byte_pixels = !output->channels_first && output->item_size == 1;
    if (byte_pixels && use_vectors(options) && interleave(output, planes, out)) return true;
    switch (output->item_size) {
    case 1: look_up(output, planes, out, 1); return true;
    case 2: look_up(output, planes, out, 2); return true;
    case 4: look_up(output, planes, out, 4); return true;
    case 8: look_up(output, planes, out, 8); return true;
    }
    return false;
}
