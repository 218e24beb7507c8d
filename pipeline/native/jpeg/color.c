/* The loops are written for the compiler to vectorise. They also run over the padding of each row, harmlessly. */
#include "color.h"

#include "grey.h"

enum { HSV_BITS = 12, SECTORS = 6 };

INLINE uint8_t blend(int base, int value, float factor) { return to_byte(fmaf(base, 1 - factor, value * factor)); }

INLINE void blend_all(const struct planes *planes, int base, float factor) {
    for (uint8_t *value = planes->values, *end = planes_row(planes, planes->height); value < end; value++)
        *value = blend(base, *value, factor);
}

INLINE int mean_grey(const struct planes *planes) {
    uint64_t sum = 0;
    for (int y = 0; y < planes->height; y++) {
        const uint8_t *red = planes_row(planes, y), *green = red + planes->pitch, *blue = green + planes->pitch;
        uint32_t row_sum = 0;
        for (int x = 0; x < planes->width; x++) row_sum += grey_of(red[x], green[x], blue[x]);
        sum += row_sum;
    }
    return (int)rint(sum * (1 / ((double)planes->height * planes->width)));
}

INLINE void saturate_row(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, int count,
                         float factor) {
    for (int x = 0; x < count; x++) {
        int grey = grey_of(red[x], green[x], blue[x]);
        red[x] = blend(grey, red[x], factor);
        green[x] = blend(grey, green[x], factor);
        blue[x] = blend(grey, blue[x], factor);
    }
}

INLINE int from_fixed(int value) { return (value + (1 << (HSV_BITS - 1))) >> HSV_BITS; }

/* In place: red, green and blue become hue (plus `turn`), saturation and value. */
INLINE void row_to_hsv(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, int count, int turn) {
    for (int x = 0; x < count; x++) {
        int r = red[x], g = green[x], b = blue[x];
        int value = larger(larger(r, g), b), range = value - smaller(smaller(r, g), b);
        int angle = value == r ? g - b : value == g ? b - r + 2 * range : r - g + 4 * range;
        red[x] = from_fixed(angle * nearest((float)(256 << HSV_BITS) / (SECTORS * larger(range, 1)))) + turn;
        green[x] = from_fixed(range * nearest((float)(255 << HSV_BITS) / larger(value, 1)));
        blue[x] = value;
    }
}

/* In place, for the columns from `start` to `end`. */
INLINE void row_to_rgb(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, int start, int end,
                       bool round_down) {
    for (int x = start; x < end; x++) {
        float angle = red[x] * (SECTORS / 255.0f), saturation = green[x] * (1 / 255.0f), high = blue[x] * (1 / 255.0f);
        int sector = (int)angle;
        float within = angle - sector, low = high * (1 - saturation);
        float between = high * fmaf(-saturation, sector & 1 ? within : 1 - within, 1);
        sector = sector == SECTORS ? 0 : sector;
        float r = (sector == 0) | (sector == 5) ? high : (sector == 1) | (sector == 4) ? between : low;
        float g = (sector == 1) | (sector == 2) ? high : sector < 4 ? between : low;
        float b = (sector == 3) | (sector == 4) ? high : sector > 1 ? between : low;
        red[x] = round_down ? (int)(r * 255) : nearest(r * 255);
        green[x] = round_down ? (int)(g * 255) : nearest(g * 255);
        blue[x] = round_down ? (int)(b * 255) : nearest(b * 255);
    }
}

INLINE void adjust(const struct planes *shared, enum adjustment which, float factor, int opencv_vector) {
    const struct planes planes = *shared;
    if (which == BRIGHTNESS || which == CONTRAST) {
        blend_all(&planes, which == CONTRAST ? mean_grey(&planes) : 0, factor);
        return;
    }
    int rounded_down = opencv_vector ? planes.width - planes.width % opencv_vector : 0;
    for (int y = 0; y < planes.height; y++) {
        uint8_t *red = planes_row(&planes, y), *green = red + planes.pitch, *blue = green + planes.pitch;
        if (which == SATURATION) {
            saturate_row(red, green, blue, planes.pitch, factor);
        } else {
            row_to_hsv(red, green, blue, planes.pitch, (int)(factor * 255));
            row_to_rgb(red, green, blue, 0, rounded_down, true);
            row_to_rgb(red, green, blue, rounded_down, planes.width, false);
        }
    }
}

VECTORS static void adjust_vectors(const struct planes *planes, enum adjustment which, float factor, int opencv_vector) {
    adjust(planes, which, factor, opencv_vector);
}

void change_color(const struct color_change *change, const struct planes *planes, int options) {
    for (int i = 0; i < change->count; i++) {
        enum adjustment which = change->order[i];
        double factor = change->factors[which];
        if (factor == (which == HUE ? 0 : 1)) continue;
        if (use_vectors(options))
            adjust_vectors(planes, which, factor, change->opencv_vector);
        else
            adjust(planes, which, factor, change->opencv_vector);
    }
}
