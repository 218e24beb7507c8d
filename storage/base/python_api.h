/* Python's C API, limited so that an extension built on any Python from 3.9 loads on all of them. Include it first. */
#pragma once

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* free-threaded Python has no limited API */
#define Py_LIMITED_API 0x03090000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* From 3.12 this macro takes no reference, which older versions need. Return Py_NewRef(Py_None) instead. */
#undef Py_RETURN_NONE

#if PY_VERSION_HEX < 0x030A0000
static inline PyObject *Py_NewRef(PyObject *object) {
    Py_INCREF(object);
    return object;
}
#endif

#ifdef Py_LIMITED_API
/* Before 3.13, formats with `#` work only under these names. Later headers omit them, but the ABI keeps them. */
#ifndef PyArg_ParseTuple
#define PyArg_Parse _PyArg_Parse_SizeT
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#define Py_BuildValue _Py_BuildValue_SizeT
PyAPI_FUNC(int) PyArg_Parse(PyObject *, const char *, ...);
PyAPI_FUNC(int) PyArg_ParseTuple(PyObject *, const char *, ...);
PyAPI_FUNC(PyObject *) Py_BuildValue(const char *, ...);
#endif

/* Buffers joined the stable ABI in 3.11, in the form that 3.9 and 3.10 have too. So they are safe to declare here. */
typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

#define PyBUF_RECORDS_RO 0x1C
PyAPI_FUNC(int) PyObject_CheckBuffer(PyObject *);
PyAPI_FUNC(int) PyObject_GetBuffer(PyObject *, Py_buffer *, int flags);
PyAPI_FUNC(int) PyBuffer_IsContiguous(const Py_buffer *, char order);
PyAPI_FUNC(void) PyBuffer_Release(Py_buffer *);
#endif
