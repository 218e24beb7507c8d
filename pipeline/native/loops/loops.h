/* Inner loops that NumPy, Pillow and Python run too slowly. Each has a plain twin beside its caller. */
#pragma once

#include "../../../storage/base/python_api.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../jpeg/fetch.h"

/* An INLINED body is compiled again inside an AVX2 function, which is called if `use_avx2()`. */
#define INLINED static inline __attribute__((always_inline))
#ifdef __x86_64__
#define AVX2 static __attribute__((target("avx2,fma")))
#define use_avx2() (vectors_allowed && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#else
#define AVX2 static
#define use_avx2() false
#endif

extern bool vectors_allowed;

enum { AHEAD = 2048 }; /* how many bytes ahead the loops prefetch */

PyObject *warp_pixels(PyObject *module, PyObject *args);
PyObject *normalize_pixels(PyObject *module, PyObject *args);
PyObject *map_planes(PyObject *module, PyObject *args);
PyObject *blend_rows(PyObject *module, PyObject *args);
PyObject *normalize_windows(PyObject *module, PyObject *args);
PyObject *make_trie(PyObject *module, PyObject *args);
PyObject *cut_words(PyObject *module, PyObject *args);
