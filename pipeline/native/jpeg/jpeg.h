/* Decoding a box of a JPEG file with libjpeg-turbo. */
#pragma once

#include <setjmp.h>

#include "entropy.h"

/* As in vision/decode.py. */
enum { MAX_PIXELS = 1 << 27, MAX_SCANS = 1000 };

/* Subsampled chroma is interpolated between neighbours, so the sides of a box depend on what is decoded beside it. */
enum sides {
    FROM_THE_BOX,   /* as MindSpore's RandomCropDecodeResize */
    FROM_THE_IMAGE, /* as decoding everything and cropping */
};

struct jpeg_file {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failure;
    const uint8_t *bytes;
    size_t size;
    int height, width;
    bool crop_aware; /* whether entropy.c decoded the box */
};

/* Read the header. False for what is left to vision/decode.py: other formats, CMYK, a bad header, no end marker and
 * too many pixels. Call `jpeg_file_close` either way. */
bool jpeg_file_open(struct jpeg_file *file, const uint8_t *bytes, size_t size);

/* Decode a box into `sink`, at most once after each open. False if the library refuses the file. */
bool jpeg_file_decode(struct jpeg_file *file, struct box box, enum sides sides, int options, struct buffer *memory,
                      struct sink *sink);

void jpeg_file_close(struct jpeg_file *file);
