/* One row of a fused run, from a file or an array to its place in the batch. Nothing here needs Python. */
#pragma once

#include "arrays.h"
#include "augment.h"
#include "output.h"

/* As in steps.py. */
enum source { PIXELS, WHOLE_FILE, BOX_OF_FILE };

struct program {
    enum source source;
    const struct step *steps;
    int step_count;
    struct output output;
    int options;
};

/* One of a path, a file's bytes or an array. With none, the row is left undone. */
struct input {
    const char *path;
    const uint8_t *bytes;
    size_t size;
    struct array array;
    const struct augmentation *augmentations; /* drawn for this row already */
    int augmentation_count;
};

enum { FILE_BYTES, ENTROPY_TABLES, WHOLE_IMAGE, ARRAY_ROW, RESIZED, AUGMENTED, BUFFERS };

struct workspace {
    struct buffer buffers[BUFFERS];
};

/* False if the row is left to the plain transforms. `draw_plan` says what becomes of `key`. */
bool run_row(const struct program *program, const struct input *input, uint64_t *key, struct workspace *workspace,
             void *out);
