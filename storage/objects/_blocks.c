/* The writer of blocks.py, which takes libcurl's 16 KiB at a time without running any Python. */
#include "../base/python_api.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    PyObject *tell;
    int file;
    long long told, written, taken, stop; /* offsets in the file, none after the next */
    long long block, told_every;
    char held[]; /* from `written` to `taken` */
} Writer;

/* Both return 0, or -1 with an exception set. What could not be written is dropped. */
static int write_held(Writer *writer) {
    const char *from = writer->held;
    int error = 0;
    Py_BEGIN_ALLOW_THREADS
    while (writer->written < writer->taken && !error) {
        const ssize_t count = pwrite(writer->file, from, writer->taken - writer->written, writer->written);
        if (count > 0) from += count, writer->written += count;
        else if (!count || errno != EINTR) error = count ? errno : EIO;
    }
    Py_END_ALLOW_THREADS
    writer->taken = writer->written;
    if (error) errno = error, PyErr_SetFromErrno(PyExc_OSError);
    return error ? -1 : 0;
}

static int tell(Writer *writer) {
    const long long count = writer->written - writer->told;
    writer->told = writer->written;
    PyObject *result = PyObject_CallFunction(writer->tell, "L", count);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *take(PyObject *capsule, PyObject *data) {
    Writer *writer = PyCapsule_GetPointer(capsule, NULL);
    char *bytes;
    Py_ssize_t left;
    if (PyBytes_AsStringAndSize(data, &bytes, &left)) return NULL;
    if (left > writer->stop - writer->taken) return PyErr_SetNone(PyExc_OverflowError), NULL;
    while (left) {
        const long long room = writer->block - writer->taken % writer->block, count = left < room ? left : room;
        memcpy(writer->held + (writer->taken - writer->written), bytes, count);
        writer->taken += count, bytes += count, left -= count;
        if (count == room && write_held(writer)) return NULL;
    }
    if (writer->written - writer->told >= writer->told_every && tell(writer)) return NULL;
    return Py_BuildValue("");
}

static PyObject *flush(PyObject *capsule, PyObject *nothing) {
    Writer *writer = PyCapsule_GetPointer(capsule, NULL);
    return write_held(writer) || tell(writer) ? NULL : Py_BuildValue("");
}

static void destroy(PyObject *capsule) {
    Writer *writer = PyCapsule_GetPointer(capsule, NULL);
    Py_DECREF(writer->tell);
    free(writer);
}

static PyObject *new_writer(PyObject *module, PyObject *arguments) {
    static PyMethodDef verbs[] = {{"write", take, METH_O}, {"flush", flush, METH_NOARGS}};
    Writer asked;
    if (!PyArg_ParseTuple(arguments, "iLLOLL", &asked.file, &asked.told, &asked.stop, &asked.tell, &asked.block, &asked.told_every))
        return NULL;
    if (asked.told < 0 || asked.stop < asked.told || asked.block < 1)
        return PyErr_Format(PyExc_ValueError, "cannot write bytes %lld to %lld by %lld", asked.told, asked.stop, asked.block);
    asked.written = asked.taken = asked.told;
    Writer *writer = malloc(sizeof asked + asked.block);
    if (!writer) return PyErr_NoMemory();
    *writer = asked;
    PyObject *capsule = PyCapsule_New(writer, NULL, destroy);
    if (!capsule) return free(writer), NULL;
    Py_INCREF(writer->tell);
    PyObject *both = Py_BuildValue("NN", PyCFunction_New(&verbs[0], capsule), PyCFunction_New(&verbs[1], capsule));
    Py_DECREF(capsule);
    return both;
}

static PyMethodDef methods[] = {
    {"writer", new_writer, METH_VARARGS, "writer(file, start, stop, tell, block, told_every): its `write` and `flush`."},
    {0},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_blocks", .m_methods = methods};

PyMODINIT_FUNC PyInit__blocks(void) { return PyModuleDef_Init(&definition); }
