/* The loops are written for the compiler to vectorise. */
#include "augment.h"

#include <math.h>

#include "color.h"

enum {
    LEVELS = 256,
    TALLIES = 4,           /* equal neighbours would wait for each other's count in one histogram */
    FRACTION_BITS = 10,    /* of a position, as in OpenCV's warps */
    LONGEST_WARPED = 8192, /* positions must fit 16 bits in OpenCV, and 32 with their fractions here */
};

INLINE uint8_t *plane_row(const struct planes *planes, int y, int channel) {
    return planes_row(planes, y) + channel * planes->pitch;
}

INLINE void posterize(const struct planes *planes, uint8_t mask) {
    for (uint8_t *value = planes->values, *end = value + planes_size(planes); value < end; value++) *value &= mask;
}

INLINE void solarize(const struct planes *planes, uint8_t lowest) {
    for (uint8_t *value = planes->values, *end = value + planes_size(planes); value < end; value++)
        *value = *value >= lowest ? ~*value : *value;
}

INLINE void stretch(const struct planes *planes, int channel) {
    uint8_t low = 255, high = 0;
    for (int y = 0; y < planes->height; y++) {
        const uint8_t *row = plane_row(planes, y, channel);
        for (int x = 0; x < planes->width; x++) {
            low = row[x] < low ? row[x] : low;
            high = row[x] > high ? row[x] : high;
        }
    }
    if (high == low || high - low == 255) return;
    float scale = 255.0 / (high - low), shift = low * scale;
    for (int y = 0; y < planes->height; y++) {
        uint8_t *row = plane_row(planes, y, channel);
        for (int x = 0; x < planes->pitch; x++) row[x] = clamp((int)(row[x] * scale - shift), 0, 255);
    }
}

static void equalize(const struct planes *shared, int channel) {
    const struct planes planes = *shared;
    int tallies[TALLIES][LEVELS] = {{0}}, counts[LEVELS] = {0};
    for (int y = 0; y < planes.height; y++) {
        const uint8_t *row = plane_row(&planes, y, channel);
        int x = 0;
        for (; x + TALLIES <= planes.width; x += TALLIES)
            for (int tally = 0; tally < TALLIES; tally++) tallies[tally][row[x + tally]]++;
        for (; x < planes.width; x++) counts[row[x]]++;
    }
    for (int tally = 0; tally < TALLIES; tally++)
        for (int level = 0; level < LEVELS; level++) counts[level] += tallies[tally][level];

    int darkest = 0;
    while (!counts[darkest]) darkest++;
    int brighter = planes.height * planes.width - counts[darkest];
    if (!brighter) return;
    uint8_t table[LEVELS] = {0};
    for (int level = darkest + 1, sum = 0; level < LEVELS; level++) {
        sum += counts[level];
        table[level] = to_byte(sum * (255.0f / brighter));
    }
    for (int y = 0; y < planes.height; y++) {
        uint8_t *row = plane_row(&planes, y, channel);
#pragma GCC unroll 8
        for (int x = 0; x < planes.width; x++) row[x] = table[row[x]];
    }
}

/* The smooth value weighs a pixel 5 and each of its neighbours 1. A sum of thirteenths never ties in rounding. */
INLINE void sharpen_row(const uint8_t *restrict from, ptrdiff_t down, int width, float factor, uint8_t *restrict to) {
    const uint8_t *above = from - down, *below = from + down;
    for (int x = 1; x < width - 1; x++) {
        uint16_t sum = above[x - 1] + above[x] + above[x + 1] + from[x - 1] + 5 * from[x] + from[x + 1] + below[x - 1] +
                       below[x] + below[x + 1] + 6;
        to[x] = to_byte(fmaf(from[x], factor, (uint16_t)(sum / 13) * (1 - factor)));
    }
}

INLINE void sharpen(const struct planes *from, const struct planes *to, float factor) {
    for (int y = 1; y < to->height - 1; y++)
        for (int channel = 0; channel < CHANNELS; channel++)
            sharpen_row(plane_row(from, y, channel), CHANNELS * to->pitch, to->width, factor, plane_row(to, y, channel));
}

INLINE int32_t fixed(double position) { return lrint(position * (1 << FRACTION_BITS)); }

/* Each pixel takes the nearest one. `from` has room for one more row, and `memory` for three integers a column. */
INLINE void warp(const struct planes *from, const struct planes *to, const struct augmentation *augmentation,
                 int32_t *memory) {
    const double *back = augmentation->values;
    const int width = to->width, height = to->height, pitch = to->pitch, half = 1 << (FRACTION_BITS - 1);
    int32_t *restrict xs = memory, *restrict ys = memory + width, *restrict offsets = memory + 2 * width;
    for (int channel = 0; channel < CHANNELS; channel++) *plane_row(from, height, channel) = augmentation->fill[channel];
    for (int x = 0; x < width; x++) {
        xs[x] = fixed(back[0] * x);
        ys[x] = fixed(back[3] * x);
    }
    for (int y = 0; y < height; y++) {
        int32_t left = fixed(back[1] * y + back[2]) + half, top = fixed(back[4] * y + back[5]) + half;
        for (int x = 0; x < width; x++) {
            uint32_t column = (left + xs[x]) >> FRACTION_BITS, row = (top + ys[x]) >> FRACTION_BITS;
            bool inside = (column < (uint32_t)width) & (row < (uint32_t)height);
            offsets[x] = inside ? row * CHANNELS * pitch + column : (uint32_t)height * CHANNELS * pitch;
        }
        const uint8_t *red = from->values, *green = red + pitch, *blue = green + pitch;
        uint8_t *row = planes_row(to, y);
        for (int x = 0; x < width; x++) {
            int32_t offset = offsets[x];
            row[x] = red[offset];
            row[pitch + x] = green[offset];
            row[2 * pitch + x] = blue[offset];
        }
    }
}

INLINE bool perform(const struct augmentation *augmentation, const struct planes *shared, struct buffer *memory) {
    const struct planes planes = *shared;
    const enum operation operation = augmentation->operation;
    const double value = augmentation->values[0];
    if (operation == POSTERIZE) posterize(&planes, value);
    if (operation == SOLARIZE) solarize(&planes, value);
    for (int channel = 0; channel < CHANNELS; channel++) {
        if (operation == STRETCH) stretch(&planes, channel);
        if (operation == EQUALIZE) equalize(&planes, channel);
    }
    if (operation != SHARPEN && operation != WARP) return true;

    if (operation == WARP && larger(planes.height, planes.width) > LONGEST_WARPED) return false;
    size_t integers = 3 * (size_t)planes.width, size = planes_size(&planes);
    int32_t *spare = buffer_reserve(memory, integers * sizeof *spare + size + CHANNELS * planes.pitch);
    if (!spare) return false;
    struct planes copy = planes;
    copy.values = memcpy(spare + integers, planes.values, size);
    if (operation == SHARPEN)
        sharpen(&copy, &planes, value);
    else
        warp(&copy, &planes, augmentation, spare);
    return true;
}

VECTORS static bool perform_vectors(const struct augmentation *augmentation, const struct planes *planes,
                                    struct buffer *memory) {
    return perform(augmentation, planes, memory);
}

bool augment(const struct augmentation *augmentation, const struct planes *planes, struct buffer *memory, int options) {
    if (augmentation->operation != ADJUST && use_vectors(options)) return perform_vectors(augmentation, planes, memory);
    if (augmentation->operation != ADJUST) return perform(augmentation, planes, memory);
    enum adjustment which = augmentation->values[1];
    struct color_change change = {.count = 1, .order = {which}};
    change.factors[which] = augmentation->values[0];
    change_color(&change, planes, options);
    return true;
}
