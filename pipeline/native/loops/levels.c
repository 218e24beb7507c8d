/* Histograms and look-up tables for each channel of (H, W, 3) bytes. vision/levels.py has the plain twins. */
#include "loops.h"

enum { CHANNELS = 3, LEVELS = 256 };

PyObject *count_levels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image;
    if (!PyArg_ParseTuple(args, "y*", &image)) return NULL;
    int64_t counts[CHANNELS][LEVELS] = {{0}};
    Py_BEGIN_ALLOW_THREADS;
    const uint8_t *pixel = image.buf;
    for (Py_ssize_t left = image.len / CHANNELS; left; left--, pixel += CHANNELS) {
        fetch(pixel, AHEAD);
        for (int channel = 0; channel < CHANNELS; channel++) counts[channel][pixel[channel]]++;
    }
    Py_END_ALLOW_THREADS;
    PyBuffer_Release(&image);
    return PyByteArray_FromStringAndSize((const char *)counts, sizeof counts);
}

static void look_up(const uint8_t *restrict from, const uint8_t *restrict tables, Py_ssize_t count, uint8_t *restrict to) {
#pragma GCC unroll 4
    for (Py_ssize_t at = 0; at < count * CHANNELS; at += CHANNELS)
        for (int channel = 0; channel < CHANNELS; channel++)
            to[at + channel] = tables[channel * LEVELS + from[at + channel]];
}

PyObject *look_up_levels(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer image, tables, out;
    if (!PyArg_ParseTuple(args, "y*y*w*", &image, &tables, &out)) return NULL;
    const bool fits = tables.len == CHANNELS * LEVELS && out.len == image.len;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        look_up(image.buf, tables.buf, image.len / CHANNELS, out.buf);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&image);
    PyBuffer_Release(&tables);
    PyBuffer_Release(&out);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "look_up_levels: the arrays' sizes do not agree");
}
