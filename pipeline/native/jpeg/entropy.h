/* A crop-aware replacement for libjpeg-turbo's Huffman decoder. See docs/development/native.md. */
#pragma once

#include <stdio.h> /* jpeglib.h needs it */

#include <jpeglib.h>

#include "image.h"

struct entropy;

/* Take over from the library, after `jpeg_start_decompress`, for the columns that it was cropped to. NULL, with the
 * library left as it is, for a file that is not ours. Anything odd met later is raised through `error_exit`. */
struct entropy *entropy_install(j_decompress_ptr jpeg, const uint8_t *file, size_t size, int left, int width,
                                struct buffer *memory, int options);

/* After a successful decode, keep the checkpoints that it passed. */
void entropy_finish(const struct entropy *entropy);
