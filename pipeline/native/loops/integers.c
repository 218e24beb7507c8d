/* MindRecord's packed integer arrays. formats/mindrecord/integers.py has the format and the plain twin. */
#include "loops.h"

enum { COUNT_BYTES = 4 };

static int64_t element_at(const uint8_t *bytes, int width) {
    uint64_t word = 0;
    for (int at = 0; at < width; at++) word |= (uint64_t)bytes[at] << (64 - 8 * (width - at));
    return (int64_t)word >> (64 - 8 * width);
}

/* Returns the number of elements, or -1 if the array is damaged or has more than `room`. */
static Py_ssize_t unpack_one(const uint8_t *packed, Py_ssize_t size, int64_t *out, Py_ssize_t room) {
    if (size < COUNT_BYTES) return -1;
    const int64_t count = (int64_t)packed[0] << 24 | packed[1] << 16 | packed[2] << 8 | packed[3];
    int64_t next = COUNT_BYTES + (count + 3) / 4;
    if (count > room || next > size) return -1;
    for (int64_t at = 0; at < count; at++) {
        const int width = 1 << (packed[COUNT_BYTES + at / 4] >> (6 - 2 * (at % 4)) & 3);
        if (next + width > size) return -1;
        out[at] = element_at(packed + next, width);
        next += width;
    }
    return next == size ? count : -1;
}

PyObject *unpack_integers(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *arrays;
    Py_buffer out, packed;
    if (!PyArg_ParseTuple(args, "O!w*", &PyList_Type, &arrays, &out)) return NULL;
    PyObject *counts = PyList_New(PyList_Size(arrays));
    Py_ssize_t filled = 0, count = 0;
    for (Py_ssize_t at = 0; counts && count >= 0 && at < PyList_Size(counts); at++) {
        PyObject *array = PyList_GetItem(arrays, at);
        if (!array || PyObject_GetBuffer(array, &packed, 0)) {
            Py_CLEAR(counts);
            break;
        }
        count = unpack_one(packed.buf, packed.len, (int64_t *)out.buf + filled, out.len / sizeof(int64_t) - filled);
        PyBuffer_Release(&packed);
        filled += count;
        PyObject *number = PyLong_FromSsize_t(count);
        if (!number || PyList_SetItem(counts, at, number)) Py_CLEAR(counts);
    }
    PyBuffer_Release(&out);
    if (!counts || count >= 0) return counts;
    Py_DECREF(counts);
    return Py_NewRef(Py_None);
}
