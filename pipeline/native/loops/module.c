#include "loops.h"

static PyMethodDef METHODS[] = {
    {"blend_rows", blend_rows, METH_VARARGS, "blend_rows(rows, row_size, firsts, weights, out, vectorised)"},
    {"normalize_windows", normalize_windows, METH_VARARGS,
     "normalize_windows(features, width, starts, ends, variances, out, vectorised)"},
    {"cut_by_dictionary", cut_by_dictionary, METH_VARARGS, "cut_by_dictionary(weights, rarest, recut, text): words."},
    {"cut_by_model", cut_by_model, METH_VARARGS, "cut_by_model(start_and_moves, emitted, text): words."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_loops", .m_size = -1, .m_methods = METHODS};

PyMODINIT_FUNC PyInit__loops(void) { return PyModule_Create(&MODULE); }
