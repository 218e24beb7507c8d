/* A pixel's grey, in OpenCV's fixed point. */
#pragma once

enum { GREY_BITS = 15, RED_IN_GREY = 9798, GREEN_IN_GREY = 19235, BLUE_IN_GREY = 3735 };

static inline __attribute__((always_inline)) int grey_of(int red, int green, int blue) {
    return (red * RED_IN_GREY + green * GREEN_IN_GREY + blue * BLUE_IN_GREY + (1 << (GREY_BITS - 1))) >> GREY_BITS;
}
