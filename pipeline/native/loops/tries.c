/* A dict of words and numbers as a trie in one `bytes`, which can be searched without the GIL. */
#include "tries.h"

static bool add_word(struct trie trie, PyObject *word, PyObject *number, size_t *free_slots) {
    const Py_ssize_t size = PyUnicode_GetLength(word);
    struct edge *edge = NULL;
    for (Py_ssize_t at = 0; at < size; at++) {
        const uint64_t key = edge_key(trie, edge, PyUnicode_ReadChar(word, at));
        edge = slot_of(trie, key);
        if (edge->key) continue;
        if (--*free_slots == 0) {
            PyErr_SetString(PyExc_ValueError, "make_trie: the prefixes of the words are missing");
            return false;
        }
        *edge = (struct edge){key, NAN};
    }
    if (edge) edge->number = PyFloat_AsDouble(number);
    return !PyErr_Occurred();
}

/* Each prefix of two or more characters must be in the dict too. Then there are at most two edges for each word. */
PyObject *make_trie(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *words, *word, *number;
    if (!PyArg_ParseTuple(args, "O!", &PyDict_Type, &words)) return NULL;
    size_t capacity = 1;
    while (capacity <= 2 * (size_t)PyDict_Size(words)) capacity *= 2;
    PyObject *packed = PyBytes_FromStringAndSize(NULL, capacity * sizeof(struct edge));
    if (!packed) return NULL;
    const struct trie trie = {memset(PyBytes_AsString(packed), 0, capacity * sizeof(struct edge)), capacity};
    for (Py_ssize_t at = 0; packed && PyDict_Next(words, &at, &word, &number);)
        if (!add_word(trie, word, number, &capacity)) Py_CLEAR(packed);
    return packed;
}
