#include "loops.h"

int loop_options;

static PyObject *allow_vectors(PyObject *Py_UNUSED(module), PyObject *allowed) {
    loop_options = allowed == Py_True ? VECTORISED : 0;
    return Py_NewRef(Py_None);
}

static PyMethodDef METHODS[] = {
    {"allow_vectors", allow_vectors, METH_O, "allow_vectors(allowed): whether the loops may use AVX2 or NEON."},
    {"warp_pixels", warp_pixels, METH_VARARGS,
     "warp_pixels(image, width, matrix_back, fill, cubic_weights, out, out_width): whether it could."},
    {"normalize_pixels", normalize_pixels, METH_VARARGS, "normalize_pixels(pixels, (means, deviations), padded, out)"},
    {"map_planes", map_planes, METH_VARARGS, "map_planes(values, plane_size, terms, dividing, out): whether it could."},
    {"normalize_windows", normalize_windows, METH_VARARGS,
     "normalize_windows(features, width, starts, ends, variances, out)"},
    {"make_trie", make_trie, METH_VARARGS, "make_trie(numbers_by_word)"},
    {"cut_words", cut_words, METH_VARARGS, "cut_words(utf32, (weights, rarest), (rows, chances)): int64 lengths."},
    {"unpack_integers", unpack_integers, METH_VARARGS,
     "unpack_integers(packed_arrays, out): each array's count, or None if one is damaged."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_loops", .m_size = -1, .m_methods = METHODS};

PyMODINIT_FUNC PyInit__loops(void) { return PyModule_Create(&MODULE); }
