/* The operations of AutoAugment and its successors, with the arithmetic of their plain twins in vision/policies.py. */
#pragma once

#include "image.h"

/* Both are as in steps.py, which says what the values hold. */
enum operation { KEEP, ADJUST, SHARPEN, POSTERIZE, SOLARIZE, STRETCH, EQUALIZE, WARP };

struct augmentation {
    int32_t operation;
    uint8_t fill[4];
    double values[6];
};

/* In place. False if memory runs out, or the image is too large to warp. */
bool augment(const struct augmentation *augmentation, const struct planes *planes, struct buffer *memory, int options);
