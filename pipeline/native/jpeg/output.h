/* The last stage: from bytes to the batch's own values and layout. */
#pragma once

#include "image.h"

/* What Rescale or ToTensor and then Normalize compute: (byte * scale + shift - mean) / deviation. */
struct formula {
    float scale, shift, mean, deviation;
};

struct output {
    int height, width;
    bool channels_first;
    int item_size;
    const void *table; /* the value for each channel and byte */
    /* A guess at the table. Vectors compute twice as fast as they look up, so it is used where it matches exactly. */
    struct formula formulas[CHANNELS];
};

/* False for an item size that no NumPy number has. */
bool write_output(const struct output *output, const struct planes *planes, void *out, int options);
