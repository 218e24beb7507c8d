/* JiebaTokenizer's two searches. They read the dicts that their twins in text/chinese.py read. */
#include "loops.h"

static const double NEVER = -3.14e100; /* as in chinese.py */

enum state { BEGIN, END, MIDDLE, SINGLE, STATES };

/* A place in the text. */
struct place {
    double score;            /* of the best cut from here on */
    Py_ssize_t word_end;     /* of the word that starts here */
    uint8_t earlier[STATES]; /* for each state, the likeliest one before it */
};

/* Borrowed. NULL if the part is not there, and on an error. */
static PyObject *look_up(PyObject *dict, PyObject *text, Py_ssize_t start, Py_ssize_t end) {
    PyObject *part = PyUnicode_Substring(text, start, end);
    PyObject *found = part ? PyDict_GetItemWithError(dict, part) : NULL;
    Py_XDECREF(part);
    return found;
}

static bool append_recut(PyObject *words, PyObject *part, PyObject *recut) {
    PyObject *more = PyObject_CallFunctionObjArgs(recut, part, NULL);
    bool done = more && !PyList_SetSlice(words, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, more);
    Py_XDECREF(more);
    return done;
}

/* Frees `places`. Unless it is None, `recut` is called on each run of lone characters. */
static PyObject *list_words(PyObject *text, Py_ssize_t size, struct place *places, PyObject *recut) {
    PyObject *words = PyErr_Occurred() ? NULL : PyList_New(0);
    for (Py_ssize_t start = 0, end = 0; words && start < size; start = end) {
        while (recut != Py_None && end < size && places[end].word_end == end + 1) end++;
        bool is_run = end - start > 1;
        if (!is_run) end = places[start].word_end;
        PyObject *part = PyUnicode_Substring(text, start, end);
        if (!part || (is_run ? !append_recut(words, part, recut) : PyList_Append(words, part))) Py_CLEAR(words);
        Py_XDECREF(part);
    }
    PyMem_Free(places);
    return words;
}

PyObject *cut_by_dictionary(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *weights, *recut, *text;
    double rarest;
    if (!PyArg_ParseTuple(args, "O!dOU", &PyDict_Type, &weights, &rarest, &recut, &text)) return NULL;
    Py_ssize_t size = PyUnicode_GetLength(text);
    struct place *places = PyMem_Calloc(size + 1, sizeof *places);
    if (!places) return PyErr_NoMemory();
    for (Py_ssize_t start = size - 1; start >= 0 && !PyErr_Occurred(); start--) {
        struct place *here = &places[start];
        PyObject *weight = look_up(weights, text, start, start + 1);
        here->score = here[1].score + (weight ? PyFloat_AsDouble(weight) : rarest);
        here->word_end = start + 1;
        for (Py_ssize_t end = start + 2; end <= size && (weight = look_up(weights, text, start, end)); end++) {
            double score = PyFloat_AsDouble(weight) + places[end].score;
            if (score > here->score) here->score = score, here->word_end = end;
        }
    }
    return list_words(text, size, places, recut);
}

static void read_emitted(PyObject *emitted, PyObject *text, Py_ssize_t at, double chances[STATES]) {
    PyObject *list = look_up(emitted, text, at, at + 1);
    for (int state = 0; state < STATES; state++)
        chances[state] = list ? PyFloat_AsDouble(PyList_GetItem(list, state)) : NEVER;
}

static void advance(double scores[STATES], double moves[][STATES], const double emitted[STATES], uint8_t *earlier) {
    double next[STATES];
    for (int state = 0; state < STATES; state++) {
        bool opens = state == BEGIN || state == SINGLE;
        enum state one = opens ? END : BEGIN, other = opens ? SINGLE : MIDDLE;
        double by_one = scores[one] + moves[one][state] + emitted[state];
        double by_other = scores[other] + moves[other][state] + emitted[state];
        next[state] = by_other > by_one ? by_other : by_one;
        earlier[state] = by_other > by_one ? other : one;
        if (!(next[state] > NEVER)) next[state] = NEVER, earlier[state] = END;
    }
    memcpy(scores, next, sizeof next);
}

PyObject *cut_by_model(PyObject *Py_UNUSED(module), PyObject *args) {
    struct {
        double start[STATES], moves[STATES][STATES];
    } model;
    const char *packed;
    Py_ssize_t packed_size;
    PyObject *emitted, *text;
    if (!PyArg_ParseTuple(args, "y#O!U", &packed, &packed_size, &PyDict_Type, &emitted, &text)) return NULL;
    if (packed_size != sizeof model) return PyErr_Format(PyExc_ValueError, "cut_by_model: a model has 20 numbers");
    memcpy(&model, packed, sizeof model);
    Py_ssize_t size = PyUnicode_GetLength(text);
    struct place *places = PyMem_Calloc(size + 1, sizeof *places);
    if (!places) return PyErr_NoMemory();

    double scores[STATES], chances[STATES];
    read_emitted(emitted, text, 0, chances);
    for (int state = 0; state < STATES; state++) scores[state] = model.start[state] + chances[state];
    for (Py_ssize_t at = 1; at < size && !PyErr_Occurred(); at++) {
        read_emitted(emitted, text, at, chances);
        advance(scores, model.moves, chances, places[at].earlier);
    }
    enum state state = scores[END] >= scores[SINGLE] ? END : SINGLE;
    for (Py_ssize_t at = size - 1; at >= 0; state = places[at--].earlier[state])
        places[at].word_end = state == END || state == SINGLE ? at + 1 : places[at + 1].word_end;
    return list_words(text, size, places, Py_None);
}
