/* Inner loops that NumPy, Pillow and Python run too slowly. Each has a plain twin beside its caller. */
#pragma once

#include "../../../storage/base/python_api.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../jpeg/fetch.h"
#include "../jpeg/options.h"

extern int loop_options; /* VECTORISED or nothing */

enum { AHEAD = 2048 }; /* how many bytes ahead the loops prefetch */

PyObject *warp_pixels(PyObject *module, PyObject *args);
PyObject *normalize_pixels(PyObject *module, PyObject *args);
PyObject *map_planes(PyObject *module, PyObject *args);
PyObject *normalize_windows(PyObject *module, PyObject *args);
PyObject *make_trie(PyObject *module, PyObject *args);
PyObject *cut_words(PyObject *module, PyObject *args);
PyObject *unpack_integers(PyObject *module, PyObject *args);
