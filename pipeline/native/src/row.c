#include "row.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "jpeg.h"
#include "resize.h"

enum { LARGEST_FILE = 1 << 30 };

static const uint8_t *read_file(const char *path, struct buffer *memory, size_t *size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return NULL;
    struct stat status;
    uint8_t *bytes = NULL;
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode) && status.st_size <= LARGEST_FILE)
        bytes = buffer_reserve(memory, *size = status.st_size);
    for (ssize_t done = 0, count; bytes && done < status.st_size; done += count)
        if ((count = read(descriptor, bytes + done, status.st_size - done)) <= 0) bytes = NULL;
    close(descriptor);
    return bytes;
}

/* Which of `length` positions gives the pixel at `position`, or -1 for the fill colour. */
static int bordered(int position, int length, enum border border) {
    if (position >= 0 && position < length) return position;
    if (border == CONSTANT) return -1;
    if (border == EDGE || length == 1) return clamp(position, 0, length - 1);
    int period = border == SYMMETRIC ? 2 * length : 2 * length - 2, phase = (position % period + period) % period;
    return phase < length ? phase : period - phase - (border == SYMMETRIC);
}

/* Copy a box of the padded array, so that the resize finds its pixels side by side and its slack after them. */
static bool gather(const struct array *shared, const struct plan *plan, struct box box, struct buffer *memory,
                   struct image *image) {
    const struct array array = *shared;
    size_t stride = (size_t)box.width * CHANNELS;
    uint8_t *to = (int64_t)box.height * box.width <= MAX_PIXELS ? buffer_reserve(memory, stride * box.height + SLACK) : NULL;
    if (!to) return false;
    *image = (struct image){to, stride};
    bool side_by_side = array.strides[1] == CHANNELS && array.strides[2] == 1;
    for (int y = box.top; y < box.top + box.height; y++) {
        int row = bordered(y, array.height, plan->border);
        for (int x = box.left, end = box.left + box.width, run; x < end; x += run, to += run * CHANNELS) {
            int column = bordered(x, array.width, plan->border);
            run = 1;
            if (row < 0 || column < 0) {
                memcpy(to, plan->fill, CHANNELS);
                continue;
            }
            if (column == x) run = smaller(end, array.width) - x;
            const uint8_t *from = array.pixels + row * array.strides[0] + column * array.strides[1];
            if (side_by_side) {
                memcpy(to, from, run * CHANNELS);
                continue;
            }
            for (int i = 0; i < run; i++)
                for (int channel = 0; channel < CHANNELS; channel++)
                    to[i * CHANNELS + channel] = from[i * array.strides[1] + channel * array.strides[2]];
        }
    }
    return true;
}

/* The part of a row's source that its result needs. */
struct source_box {
    struct plan plan;
    struct box box;
    struct image image;
};

static bool choose_box(const struct program *program, uint64_t key, int height, int width, struct source_box *source) {
    struct plan *plan = &source->plan;
    if (!draw_plan(plan, program->steps, program->step_count, key, height, width)) return false;
    struct span rows = plan->rows.source, columns = plan->columns.source;
    struct box drawn = {rows.start, columns.start, rows.length, columns.length};
    source->box = program->source == BOX_OF_FILE ? drawn : needed_box(plan);
    return plan->rows.result.length == program->height && plan->columns.result.length == program->width;
}

static bool decode_box(const struct program *program, struct jpeg_file *file, struct buffer *buffers,
                       struct source_box *source) {
    struct box box = source->box;
    bool padded = box.top < 0 || box.left < 0 || box.top + box.height > file->height || box.left + box.width > file->width;
    if (padded) box = (struct box){0, 0, file->height, file->width};
    enum sides sides = program->source == BOX_OF_FILE ? FROM_THE_BOX : FROM_THE_IMAGE;
    if (!jpeg_file_decode(file, box, sides, program->options, &buffers[ENTROPY_TABLES], &buffers[DECODED], &source->image))
        return false;
    struct array whole = {source->image.pixels, box.height, box.width, {source->image.stride, CHANNELS, 1}};
    return !padded || gather(&whole, &source->plan, source->box, &buffers[GATHERED], &source->image);
}

static bool load_box(const struct program *program, const struct input *input, uint64_t key, struct buffer *buffers,
                     struct source_box *source) {
    const struct array *array = &input->array;
    if (array->pixels)
        return choose_box(program, key, array->height, array->width, source) &&
               gather(array, &source->plan, source->box, &buffers[GATHERED], &source->image);

    size_t size = input->size;
    const uint8_t *bytes = input->path ? read_file(input->path, &buffers[FILE_BYTES], &size) : input->bytes;
    if (!bytes) return false;
    struct jpeg_file file;
    bool done = jpeg_file_open(&file, bytes, size) && choose_box(program, key, file.height, file.width, source) &&
                decode_box(program, &file, buffers, source);
    jpeg_file_close(&file);
    return done;
}

/* `size` is a constant wherever this is inlined, which makes each copy one move. */
INLINE void look_up(const struct program *program, const struct planes *planes, uint8_t *out, size_t size) {
    size_t height = planes->height, width = planes->width;
    for (size_t y = 0; y < height; y++) {
        for (size_t channel = 0; channel < CHANNELS; channel++) {
            const uint8_t *from = planes_row(planes, y) + channel * planes->pitch;
            const uint8_t *table = (const uint8_t *)program->table + channel * 256 * size;
            size_t start = program->channels_first ? (channel * height + y) * width : y * width * CHANNELS + channel;
            size_t step = program->channels_first ? size : CHANNELS * size;
            uint8_t *to = out + start * size;
#pragma GCC unroll 8
            for (size_t x = 0; x < width; x++) memcpy(to + x * step, table + from[x] * size, size);
        }
    }
}

bool run_row(const struct program *program, const struct input *input, uint64_t key, struct workspace *workspace,
             void *out) {
    struct source_box source;
    struct planes planes;
    if (!load_box(program, input, key, workspace->buffers, &source) ||
        !resize_image(&source.plan, source.image, source.box, &workspace->buffers[RESIZED], &planes, program->options))
        return false;
    change_color(&source.plan.color, &planes, program->options);
    switch (program->item_size) {
    case 1: look_up(program, &planes, out, 1); return true;
    case 2: look_up(program, &planes, out, 2); return true;
    case 4: look_up(program, &planes, out, 4); return true;
    case 8: look_up(program, &planes, out, 8); return true;
    }
    return false;
}
