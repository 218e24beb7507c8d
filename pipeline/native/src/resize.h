/* Bilinear resizing with the fixed-point arithmetic, and so the pixels, of OpenCV's INTER_LINEAR. */
#pragma once

#include "plan.h"

/* The part of the source that the result depends on. */
struct box needed_box(const struct plan *plan);

/* `image` holds the source's pixels from the corner of `box` on. False if memory runs out. */
bool resize_image(const struct plan *plan, struct image image, struct box box, struct buffer *memory,
                  struct planes *planes, int options);
