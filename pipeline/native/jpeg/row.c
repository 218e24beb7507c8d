#include "row.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "convolve.h"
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

struct row {
    const struct program *program;
    uint64_t *key;
    struct buffer *buffers;
    struct plan plan;
    struct box box; /* the part of the source to read */
    struct resizer resizer;
    struct convolver convolver;
    struct sink *sink; /* one of those two */
    const struct planes *planes;
};

static bool plan_row(struct row *row, int height, int width) {
    const struct program *program = row->program;
    struct plan *plan = &row->plan;
    if (!draw_plan(plan, program->steps, program->step_count, row->key, program->options, height, width)) return false;
    struct span rows = plan->rows.source, columns = plan->columns.source;
    struct box drawn = {rows.start, columns.start, rows.length, columns.length};
    bool convolves = plan->filter >= CUBIC;
    struct box needed = convolves ? convolved_box(plan) : needed_box(plan);
    if (!needed.height || plan->rows.result.length != program->output.height ||
        plan->columns.result.length != program->output.width)
        return false;
    row->box = program->source == BOX_OF_FILE ? drawn : needed;
    row->sink = convolves ? &row->convolver.sink : &row->resizer.sink;
    row->planes = convolves ? &row->convolver.planes : &row->resizer.planes;
    struct buffer *memory = &row->buffers[RESIZED];
    return convolves ? convolver_start(&row->convolver, plan, row->box, memory, program->options)
                     : resizer_start(&row->resizer, plan, row->box, memory, program->options);
}

static bool resize_array(struct row *row, const struct array *array) {
    return read_array(array, &row->plan, row->box, &row->buffers[ARRAY_ROW], row->sink);
}

static bool decode(struct row *row, struct jpeg_file *file, struct box box, struct sink *sink) {
    enum sides sides = row->program->source == BOX_OF_FILE ? FROM_THE_BOX : FROM_THE_IMAGE;
    return jpeg_file_decode(file, box, sides, row->program->options, &row->buffers[ENTROPY_TABLES], sink);
}

static bool resize_jpeg(struct row *row, struct jpeg_file *file) {
    if (is_inside(row->box, file->height, file->width)) return decode(row, file, row->box, row->sink);

    /* Padding may repeat any part of the image, in any order. */
    ptrdiff_t stride = file->width * CHANNELS;
    uint8_t *pixels = buffer_reserve(&row->buffers[WHOLE_IMAGE], stride * file->height);
    struct copier copier = copier_to(pixels, file->width);
    return pixels && decode(row, file, (struct box){0, 0, file->height, file->width}, &copier.sink) &&
           resize_array(row, &(struct array){pixels, file->height, file->width, {stride, CHANNELS, 1}});
}

static bool resize_input(struct row *row, const struct input *input) {
    const struct array *array = &input->array;
    if (array->pixels) return plan_row(row, array->height, array->width) && resize_array(row, array);

    size_t size = input->size;
    const uint8_t *bytes = input->path ? read_file(input->path, &row->buffers[FILE_BYTES], &size) : input->bytes;
    if (!bytes) return false;
    struct jpeg_file file;
    bool done = jpeg_file_open(&file, bytes, size) && plan_row(row, file.height, file.width) && resize_jpeg(row, &file);
    jpeg_file_close(&file);
    return done;
}

bool run_row(const struct program *program, const struct input *input, uint64_t *key, struct workspace *workspace,
             void *out) {
    struct row row = {.program = program, .key = key, .buffers = workspace->buffers};
    if (!resize_input(&row, input)) return false;
    change_color(&row.plan.color, row.planes, program->options);
    for (int i = 0; i < input->augmentation_count; i++)
        if (!augment(&input->augmentations[i], row.planes, &row.buffers[AUGMENTED], program->options)) return false;
    return write_output(&program->output, row.planes, out, program->options);
}
