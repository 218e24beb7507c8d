/* A dict of words and numbers as a trie in one `bytes`, which can be searched without the GIL. */
#include "tries.h"

static bool add_word(struct trie trie, PyObject *word, PyObject *number, size_t *room) {
    const Py_ssize_t size = PyUnicode_GetLength(word);
    struct edge *edge = NULL;
    for (Py_ssize_t at = 0; at < size; at++) {
        const uint64_t key = edge_key(trie, edge, PyUnicode_ReadChar(word, at));
        if ((edge = place_of(trie, key))->key) continue;
        if (!--*room) return PyErr_SetString(PyExc_ValueError, "make_trie: the beginnings of the words are missing"), false;
        *edge = (struct edge){key, NAN};
    }
    if (edge) edge->number = PyFloat_AsDouble(number);
    return !PyErr_Occurred();
}

/* Every beginning of a word but its first character must be in the dict too, which bounds the number of edges. */
PyObject *make_trie(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *words, *word, *number;
    if (!PyArg_ParseTuple(args, "O!", &PyDict_Type, &words)) return NULL;
    size_t room = 1;
    while (room <= 2 * (size_t)PyDict_Size(words)) room *= 2;
    PyObject *packed = PyBytes_FromStringAndSize(NULL, room * sizeof(struct edge));
    if (!packed) return NULL;
    const struct trie trie = {memset(PyBytes_AsString(packed), 0, room * sizeof(struct edge)), room};
    for (Py_ssize_t at = 0; packed && PyDict_Next(words, &at, &word, &number);)
        if (!add_word(trie, word, number, &room)) Py_CLEAR(packed);
    return packed;
}
