/* Normalize and NormalizePad for (H, W, 3) images in one pass. vision/normalize.py has the plain twin. */
#include "loops.h"

enum { CHANNELS = 3, STRIP = 64 /* pixels */ };

struct normals {
    const void *pixels;
    bool are_bytes, padded;
    Py_ssize_t count;
    float means[STRIP * CHANNELS], deviations[STRIP * CHANNELS];
    float *out;
};

INLINE void normalize_strip(const struct normals *job, Py_ssize_t first, int length, float *restrict to) {
    const uint8_t *bytes = (const uint8_t *)job->pixels + first * (job->are_bytes ? 1 : sizeof(float));
    const float *floats = (const float *)bytes;
    for (size_t at = 0; at < length * (job->are_bytes ? 1 : sizeof(float)); at += CACHE_LINE) fetch(bytes + at, AHEAD);
    if (job->are_bytes)
        for (int at = 0; at < length; at++) to[at] = (bytes[at] - job->means[at]) / job->deviations[at];
    else
        for (int at = 0; at < length; at++) to[at] = (floats[at] - job->means[at]) / job->deviations[at];
}

INLINE void normalize_all(const struct normals *job) {
    const int out_channels = CHANNELS + job->padded;
    float strip[STRIP * CHANNELS];
    for (Py_ssize_t first = 0; first < job->count; first += STRIP) {
        const int count = job->count - first < STRIP ? job->count - first : STRIP;
        float *to = job->out + first * out_channels;
        for (size_t at = 0; at < count * out_channels * sizeof(float); at += CACHE_LINE) fetch(to, AHEAD + at);
        normalize_strip(job, first * CHANNELS, count * CHANNELS, job->padded ? strip : to);
        for (int pixel = 0; job->padded && pixel < count; pixel++, to += CHANNELS + 1) {
            memcpy(to, strip + pixel * CHANNELS, CHANNELS * sizeof(float));
            to[CHANNELS] = 0;
        }
    }
}

VECTORS static void normalize_all_vectors(const struct normals *job) { normalize_all(job); }

PyObject *normalize_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer pixels, out;
    float means[CHANNELS], deviations[CHANNELS];
    int padded;
    if (!PyArg_ParseTuple(args, "y*((fff)(fff))pw*", &pixels, &means[0], &means[1], &means[2], &deviations[0],
                          &deviations[1], &deviations[2], &padded, &out))
        return NULL;
    const Py_ssize_t count = out.len / sizeof(float) / (CHANNELS + padded);
    struct normals job = {pixels.buf, pixels.itemsize == 1, padded, count, .out = out.buf};
    for (int at = 0; at < STRIP * CHANNELS; at++)
        job.means[at] = means[at % CHANNELS], job.deviations[at] = deviations[at % CHANNELS];
    const bool fits = pixels.len == count * CHANNELS * (Py_ssize_t)(job.are_bytes ? 1 : sizeof(float));
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        use_vectors(loop_options) ? normalize_all_vectors(&job) : normalize_all(&job);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&pixels);
    PyBuffer_Release(&out);
    return fits ? Py_BuildValue("") : PyErr_Format(PyExc_ValueError, "normalize_pixels: the arrays' sizes do not agree");
}
