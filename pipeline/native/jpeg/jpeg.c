#include "jpeg.h"

#include <string.h>

enum { CHROMA_MARGIN = 4 }; /* pixels: a neighbouring sample, and enough for the library to interpolate at all */

static void fail(j_common_ptr jpeg) { longjmp(((struct jpeg_file *)jpeg)->failure, 1); }

/* Like MindSpore, take what the library makes of slightly damaged data. */
static void ignore_warning(j_common_ptr jpeg, int level) {
    (void)jpeg;
    (void)level;
}

/* Each scan of a progressive file costs a pass over the whole image, however short it is. */
static void limit_scans(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MAX_SCANS) fail(jpeg);
}

/* Looking for it first makes truncation an error wherever the box falls. */
static bool has_end_marker(const struct jpeg_source_mgr *source) {
    for (size_t end = source->bytes_in_buffer; end >= 2; end--)
        if (source->next_input_byte[end - 2] == 0xFF && source->next_input_byte[end - 1] == JPEG_EOI) return true;
    return false;
}

bool jpeg_file_open(struct jpeg_file *file, const uint8_t *bytes, size_t size) {
    j_decompress_ptr jpeg = &file->jpeg;
    memset(jpeg, 0, sizeof *jpeg);
    file->bytes = bytes;
    file->size = size;
    file->crop_aware = false;
    jpeg->err = jpeg_std_error(&file->errors);
    file->errors.error_exit = fail;
    file->errors.emit_message = ignore_warning;
    if (size < 3 || memcmp(bytes, "\xFF\xD8\xFF", 3)) return false;
    if (setjmp(file->failure)) return false;

    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, bytes, size);
    jpeg_read_header(jpeg, TRUE);
    file->progress.progress_monitor = limit_scans;
    jpeg->progress = &file->progress;
    jpeg->out_color_space = JCS_EXT_RGB;
    jpeg->dct_method = JDCT_ISLOW;
    file->height = jpeg->image_height;
    file->width = jpeg->image_width;
    return (jpeg->num_components == 1 || jpeg->num_components == CHANNELS) &&
           (int64_t)file->height * file->width <= MAX_PIXELS && has_end_marker(jpeg->src);
}

static bool decode_once(struct jpeg_file *file, struct box box, enum sides sides, int options, struct buffer *memory,
                        struct sink *sink) {
    j_decompress_ptr jpeg = &file->jpeg;
    jpeg_start_decompress(jpeg);

    int margin = 0;
    if (sides == FROM_THE_IMAGE && jpeg->max_h_samp_factor > 1) margin = CHROMA_MARGIN;
    if (sides == FROM_THE_IMAGE && jpeg->progressive_mode) margin = file->width; /* smoothing reaches further */
    JDIMENSION left = larger(box.left - margin, 0);
    JDIMENSION width = smaller(box.left + box.width + margin, file->width) - left;
    jpeg_crop_scanline(jpeg, &left, &width); /* moves `left` back to an MCU's edge */
    /* The library writes an aligned row past the caches, and reading that back costs a fifth of all the time. */
    JSAMPARRAY row = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 1 + width * CHANNELS + SLACK, 1);
    row[0] += 1;

    struct entropy *entropy = NULL;
    if (options & CROP_AWARE) entropy = entropy_install(jpeg, file->bytes, file->size, left, width, memory, options);
    file->crop_aware = entropy != NULL;

    jpeg_skip_scanlines(jpeg, box.top);
    for (int y = 0; y < box.height; y++) {
        if (!jpeg_read_scanlines(jpeg, row, 1)) return false;
        sink->take(sink, y, row[0] + (box.left - left) * CHANNELS);
    }
    if (entropy) entropy_finish(entropy);
    return true;
}

bool jpeg_file_decode(struct jpeg_file *file, struct box box, enum sides sides, int options, struct buffer *memory,
                      struct sink *sink) {
    if (!is_inside(box, file->height, file->width)) return false;
    if (!setjmp(file->failure)) return decode_once(file, box, sides, options, memory, sink);
    if (!file->crop_aware) return false;

    /* Something was odd: start again, and let the library alone decide. */
    jpeg_file_close(file);
    return jpeg_file_open(file, file->bytes, file->size) &&
           jpeg_file_decode(file, box, sides, options & ~CROP_AWARE, memory, sink);
}

void jpeg_file_close(struct jpeg_file *file) { jpeg_destroy_decompress(&file->jpeg); }
