/* An affine warp of (H, W, 3) bytes that takes each pixel from its nearest. OpenCV 4 is the twin, whose pixels it gives. */
#include "loops.h"

#include <math.h>

enum {
    CHANNELS = 3,
    WORD = 4, /* a pixel is moved with the byte after it */
    FRACTION_BITS = 10,
    STRIP = 256,
    FILL = -WORD, /* offsets into a spare pair of words, since no byte follows the last pixel */
    LAST = -2 * WORD,
};

struct warp {
    const uint8_t *pixels;
    uint32_t width, height;
    double back[2][3]; /* takes the result's (x, y, 1) to the image's x and y */
    uint8_t spare[2][WORD], *out;
    Py_ssize_t out_width, out_height;
};

INLINED uint32_t fixed(double position) { return (uint32_t)lrint(position * (1 << FRACTION_BITS)); }

INLINED void pick_strip(const struct warp *job, Py_ssize_t first, int count) {
    const uint32_t width = job->width, height = job->height, half = 1 << (FRACTION_BITS - 1);
    const uint8_t *const bases[2] = {job->pixels, (const uint8_t *)job->spare + sizeof job->spare};
    uint32_t xs[STRIP], ys[STRIP];
    int32_t offsets[STRIP];
    for (int at = 0; at < count; at++)
        xs[at] = fixed(job->back[0][0] * (first + at)), ys[at] = fixed(job->back[1][0] * (first + at));
    for (Py_ssize_t row = 0; row < job->out_height; row++) {
        const uint32_t left = fixed(job->back[0][1] * row + job->back[0][2]) + half;
        const uint32_t top = fixed(job->back[1][1] * row + job->back[1][2]) + half;
        uint8_t *to = job->out + (row * job->out_width + first) * CHANNELS;
        for (int at = 0; at < count; at++) {
            const uint32_t x = (left + xs[at]) >> FRACTION_BITS, y = (top + ys[at]) >> FRACTION_BITS;
            const uint32_t pixel = y * width + x, outside = (x >= width) | (y >= height);
            offsets[at] = outside ? FILL : pixel == width * height - 1 ? LAST : (int32_t)(pixel * CHANNELS);
        }
        for (int at = 0; at < count * CHANNELS; at += CACHE_LINE) fetch(to + at, 2 * job->out_width * CHANNELS);
#pragma GCC unroll 4
        for (int at = 0; at < count - 1; at++, to += CHANNELS) memcpy(to, bases[offsets[at] < 0] + offsets[at], WORD);
        memcpy(to, bases[offsets[count - 1] < 0] + offsets[count - 1], CHANNELS);
    }
}

INLINED void pick_all(const struct warp *job) {
    /* The CPU cannot fetch ahead along a slant. */
    for (size_t at = 0; at < (size_t)job->width * job->height * CHANNELS; at += CACHE_LINE) fetch(job->pixels, at);
    for (Py_ssize_t first = 0; first < job->out_width; first += STRIP)
        pick_strip(job, first, job->out_width - first < STRIP ? job->out_width - first : STRIP);
}

AVX2 void pick_all_avx2(const struct warp *job) { pick_all(job); }

PyObject *pick_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, out;
    Py_ssize_t width;
    struct warp job = {0};
    double *x = job.back[0], *y = job.back[1];
    uint8_t *fill = job.spare[1];
    if (!PyArg_ParseTuple(args, "y*n((ddd)(ddd))(bbb)w*n", &image, &width, x, x + 1, x + 2, y, y + 1, y + 2, fill, fill + 1,
                          fill + 2, &out, &job.out_width))
        return NULL;
    const bool fits = 0 < width && width <= image.len / CHANNELS && image.len <= INT32_MAX && job.out_width > 0;
    if (fits) {
        job.pixels = image.buf, job.width = width, job.height = image.len / CHANNELS / width;
        job.out = out.buf, job.out_height = out.len / CHANNELS / job.out_width;
        memcpy(job.spare[0], job.pixels + (job.height * width - 1) * CHANNELS, CHANNELS);
        Py_BEGIN_ALLOW_THREADS;
        use_avx2() ? pick_all_avx2(&job) : pick_all(&job);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&out);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "pick_pixels: an image is empty or too large");
}
