/* Rows of float32 that begin with a box's x, y, width and height. vision/detection.py has the plain twin. */
#include "loops.h"

PyObject *clip_boxes(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer boxes;
    Py_ssize_t columns, kept = 0;
    float origin[2], end[2];
    if (!PyArg_ParseTuple(args, "w*nffff", &boxes, &columns, origin, origin + 1, end, end + 1)) return NULL;
    float *const rows = boxes.buf;
    const Py_ssize_t count = columns < 4 ? 0 : boxes.len / (Py_ssize_t)sizeof(float) / columns;
    for (float *box = rows; box < rows + count * columns; box += columns) {
        for (int axis = 0; axis < 2; axis++) {
            const float far = box[axis] + box[axis + 2];
            box[axis] = (box[axis] < origin[axis] ? origin[axis] : box[axis]) - origin[axis];
            box[axis + 2] = (far > end[axis] ? end[axis] : far) - origin[axis] - box[axis];
        }
        if (box[2] > 0 && box[3] > 0) memmove(rows + kept++ * columns, box, columns * sizeof(float));
    }
    PyBuffer_Release(&boxes);
    return PyLong_FromSsize_t(kept);
}
