#include "jpeg.h"

#include <string.h>

enum {
    CHROMA_MARGIN = 4, /* pixels: a neighbouring sample, and enough of them for the library to interpolate at all */
    ROWS_AT_ONCE = 32, /* the tallest MCU */
};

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

static bool decode_once(struct jpeg_file *file, struct box box, enum sides sides, int options, struct buffer *tables,
                        struct buffer *pixels, struct image *image) {
    j_decompress_ptr jpeg = &file->jpeg;
    jpeg_start_decompress(jpeg);

    int margin = 0;
    if (sides == FROM_THE_IMAGE && jpeg->max_h_samp_factor > 1) margin = CHROMA_MARGIN;
    if (sides == FROM_THE_IMAGE && jpeg->progressive_mode) margin = file->width; /* smoothing reaches further */
    JDIMENSION left = larger(box.left - margin, 0);
    JDIMENSION width = smaller(box.left + box.width + margin, file->width) - left;
    jpeg_crop_scanline(jpeg, &left, &width); /* moves `left` back to an MCU's edge */

    size_t stride = (size_t)width * CHANNELS;
    uint8_t *rows = buffer_reserve(pixels, stride * box.height + SLACK);
    if (!rows) return false;
    struct entropy *entropy = NULL;
    if (options & CROP_AWARE) entropy = entropy_install(jpeg, file->bytes, file->size, left, width, tables, options);
    file->crop_aware = entropy != NULL;

    jpeg_skip_scanlines(jpeg, box.top);
    for (int y = 0, count; y < box.height; y += count) {
        JSAMPROW starts[ROWS_AT_ONCE];
        count = smaller(box.height - y, ROWS_AT_ONCE);
        for (int i = 0; i < count; i++) starts[i] = rows + (y + i) * stride;
        if (!(count = jpeg_read_scanlines(jpeg, starts, count))) return false;
    }
    if (entropy) entropy_finish(entropy);
    *image = (struct image){rows + (box.left - left) * CHANNELS, stride};
    return true;
}

bool jpeg_file_decode(struct jpeg_file *file, struct box box, enum sides sides, int options, struct buffer *tables,
                      struct buffer *pixels, struct image *image) {
    if (box.top < 0 || box.left < 0 || box.height < 1 || box.width < 1 || box.height > file->height - box.top ||
        box.width > file->width - box.left)
        return false;
    if (!setjmp(file->failure)) return decode_once(file, box, sides, options, tables, pixels, image);
    if (!file->crop_aware) return false;

    /* Something was odd: start again, and let the library alone decide. */
    jpeg_file_close(file);
    return jpeg_file_open(file, file->bytes, file->size) &&
           jpeg_file_decode(file, box, sides, options & ~CROP_AWARE, tables, pixels, image);
}

void jpeg_file_close(struct jpeg_file *file) { jpeg_destroy_decompress(&file->jpeg); }
