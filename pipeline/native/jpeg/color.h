/* RandomColorAdjust, with the arithmetic of the OpenCV calls in vision/color.py. */
#pragma once

#include <math.h>

#include "image.h"

enum adjustment { BRIGHTNESS, CONTRAST, SATURATION, HUE, ADJUSTMENTS };

struct color_change {
    int count; /* 0 for no change */
    enum adjustment order[ADJUSTMENTS];
    double factors[ADJUSTMENTS];
    int opencv_vector; /* coming back from HSV, OpenCV rounds down in whole vectors of this many columns; 0: never */
};

INLINE int nearest(float value) { return (int)rintf(value); }

/* Factors are limited in fusion.py, so that the value fits an int. */
INLINE uint8_t to_byte(float value) { return clamp(nearest(value), 0, 255); }

void change_color(const struct color_change *change, const struct planes *planes, int options);
