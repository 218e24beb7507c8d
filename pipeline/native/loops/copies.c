/* Copying an image that has left the cache. A CPU fetches ahead only within a page, so this asks for the next itself. */
#include "loops.h"

enum { WORTH_THE_GIL = 64 << 10 }; /* bytes; handing the GIL over costs more than copying fewer */

typedef uint8_t Half __attribute__((vector_size(CACHE_LINE / 2), aligned(1), may_alias));

struct copy {
    const uint8_t *from;
    uint8_t *to;
    Py_ssize_t rows, row_size, from_step, to_step;
    uint8_t toggled;
};

INLINED void copy_line(const uint8_t *from, uint8_t *to, uint8_t toggled) {
    for (int half = 0; half < 2; half++) ((Half *)to)[half] = ((const Half *)from)[half] ^ toggled;
}

INLINED void copy_all(struct copy job) {
    Py_ssize_t rows_ahead = AHEAD / job.row_size + 1;
    Py_ssize_t from_ahead = job.rows > 1 ? rows_ahead * job.from_step : AHEAD;
    Py_ssize_t to_ahead = job.rows > 1 ? rows_ahead * job.to_step : AHEAD;
    for (Py_ssize_t y = 0; y < job.rows; y++) {
        const uint8_t *from = job.from + y * job.from_step;
        uint8_t *to = job.to + y * job.to_step;
        Py_ssize_t x = 0;
        for (; x + CACHE_LINE <= job.row_size; x += CACHE_LINE) {
            fetch(from + x, from_ahead), fetch(to + x, to_ahead);
            copy_line(from + x, to + x, job.toggled);
        }
        fetch(from + x, from_ahead), fetch(to + x, to_ahead);
        if (x) /* the last line overlaps the one before */
            copy_line(from + job.row_size - CACHE_LINE, to + job.row_size - CACHE_LINE, job.toggled);
        else
            for (; x < job.row_size; x++) to[x] = from[x] ^ job.toggled;
    }
}

AVX2 void copy_all_avx2(struct copy job) { copy_all(job); }

/* False unless both have one shape, and neither has gaps but along its first axis. */
static bool plan_copy(const Py_buffer *from, const Py_buffer *to, struct copy *job) {
    if (!from->len || !from->ndim || from->ndim != to->ndim || from->itemsize != to->itemsize) return false;
    *job = (struct copy){from->buf, to->buf, 1, from->itemsize, from->strides[0], to->strides[0], job->toggled};
    for (int axis = from->ndim - 1; axis >= 0; axis--) {
        bool packed = from->strides[axis] == job->row_size && to->strides[axis] == job->row_size;
        if (from->shape[axis] != to->shape[axis] || (axis && !packed)) return false;
        *(packed ? &job->row_size : &job->rows) *= from->shape[axis];
    }
    return true;
}

PyObject *copy_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *target;
    Py_buffer from, to;
    struct copy job;
    if (!PyArg_ParseTuple(args, "OOb", &source, &target, &job.toggled)) return NULL;
    if (PyObject_GetBuffer(source, &from, PyBUF_STRIDES)) return NULL;
    if (PyObject_GetBuffer(target, &to, PyBUF_STRIDES | PyBUF_WRITABLE)) return PyBuffer_Release(&from), NULL;
    bool fits = plan_copy(&from, &to, &job);
    if (fits) {
        PyThreadState *thread = from.len >= WORTH_THE_GIL ? PyEval_SaveThread() : NULL;
        use_avx2() ? copy_all_avx2(job) : copy_all(job);
        if (thread) PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&from);
    PyBuffer_Release(&to);
    return PyBool_FromLong(fits);
}
