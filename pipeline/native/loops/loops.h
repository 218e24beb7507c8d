/* Inner loops that NumPy, Pillow and Python run too slowly. Each has a plain twin beside its caller. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* An INLINED body is compiled again inside an AVX2 function, which is called if `has_avx2()`. */
#define INLINED static inline __attribute__((always_inline))
#ifdef __x86_64__
#define AVX2 static __attribute__((target("avx2")))
#define has_avx2() __builtin_cpu_supports("avx2")
#else
#define AVX2 static
#define has_avx2() false
#endif

PyObject *blend_rows(PyObject *module, PyObject *args);
PyObject *normalize_windows(PyObject *module, PyObject *args);
PyObject *cut_by_dictionary(PyObject *module, PyObject *args);
PyObject *cut_by_model(PyObject *module, PyObject *args);
