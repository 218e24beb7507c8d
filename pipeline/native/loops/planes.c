/* Rescale, and Normalize plane by plane, in one pass. Without vectors it is left to the twins in vision/normalize.py. */
#include "loops.h"

#include <math.h>

enum { STRIP = 64 /* values */ };

struct planes {
    const void *values;
    const float (*terms)[2]; /* the planes take these in turn: a scale and a shift, or a mean and a deviation */
    bool are_bytes, dividing;
    Py_ssize_t count, plane_size, term_count;
    float *out;
};

INLINE void map_plane(const struct planes *job, Py_ssize_t first, const float terms[2], bool are_bytes, bool dividing) {
    const size_t size = are_bytes ? 1 : sizeof(float);
    const uint8_t *bytes = (const uint8_t *)job->values + first * size;
    const float one = terms[0], other = terms[1];
    float *restrict to = job->out + first;
    for (Py_ssize_t left = job->plane_size; left > 0; left -= STRIP, bytes += STRIP * size, to += STRIP) {
        for (size_t at = 0; at < STRIP * size; at += CACHE_LINE) fetch(bytes, AHEAD + at);
        for (size_t at = 0; at < STRIP * sizeof(float); at += CACHE_LINE) fetch(to, AHEAD + at);
        for (int at = 0, length = left < STRIP ? left : STRIP; at < length; at++) {
            const float value = are_bytes ? bytes[at] : ((const float *)bytes)[at];
            to[at] = dividing ? (value - one) / other : fmaf(value, one, other);
        }
    }
}

VECTORS static void map_all_vectors(const struct planes *job) {
    for (Py_ssize_t plane = 0; plane < job->count / job->plane_size; plane++) {
        const Py_ssize_t first = plane * job->plane_size;
        const float *terms = job->terms[plane % job->term_count];
        if (job->are_bytes)
            job->dividing ? map_plane(job, first, terms, true, true) : map_plane(job, first, terms, true, false);
        else
            job->dividing ? map_plane(job, first, terms, false, true) : map_plane(job, first, terms, false, false);
    }
}

PyObject *map_planes(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer values, terms, out;
    Py_ssize_t plane_size;
    int dividing;
    if (!PyArg_ParseTuple(args, "y*ny*pw*", &values, &plane_size, &terms, &dividing, &out)) return NULL;
    const struct planes job = {values.buf, terms.buf, values.itemsize == 1, dividing, out.len / sizeof(float), plane_size,
                               terms.len / sizeof *job.terms, out.buf};
    const bool able = use_vectors(loop_options) && plane_size > 0 && job.count % plane_size == 0 && job.term_count > 0 &&
                      values.len == (job.are_bytes ? job.count : out.len);
    if (able) {
        Py_BEGIN_ALLOW_THREADS;
        map_all_vectors(&job);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&values);
    PyBuffer_Release(&terms);
    PyBuffer_Release(&out);
    return PyBool_FromLong(able);
}
