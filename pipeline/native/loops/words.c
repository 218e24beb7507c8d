/* JiebaTokenizer's whole cut, without the GIL. text/chinese.py has the plain twin of each function. */
#include "tries.h"

#define NEVER (-3.14e100) /* as in chinese.py */

enum state { BEGIN, END, MIDDLE, SINGLE, STATES };

/* A character of the text. */
struct place {
    Py_UCS4 character;
    uint8_t earlier[STATES]; /* for each state, the likeliest one before it */
    double score;            /* of the best cut from here on */
    Py_ssize_t length;       /* of the word that starts here */
};

struct dictionary {
    struct trie weights; /* empty in HMM mode */
    double rarest;
};

struct model {
    struct trie rows; /* each character's row of `emitted`; empty in MP mode */
    const struct {
        double start[STATES], moves[STATES][STATES], emitted[][STATES];
    } *log_probs;
};

static void cut_by_dictionary(struct dictionary dictionary, struct place *places, Py_ssize_t size) {
    places[size].score = 0;
    for (Py_ssize_t start = size - 1; start >= 0; start--) {
        struct place *here = &places[start];
        const struct edge *edge = follow(dictionary.weights, NULL, here->character);
        here->score = here[1].score + (edge && !isnan(edge->number) ? edge->number : dictionary.rarest);
        here->length = 1;
        for (Py_ssize_t length = 2; edge && start + length <= size; length++) {
            edge = follow(dictionary.weights, edge, here[length - 1].character);
            if (edge && edge->number + here[length].score > here->score)
                here->score = edge->number + here[length].score, here->length = length;
        }
    }
}

static const double *emitted_as(struct model model, Py_UCS4 character) {
    static const double unknown[STATES] = {NEVER, NEVER, NEVER, NEVER};
    const struct edge *edge = follow(model.rows, NULL, character);
    return edge ? model.log_probs->emitted[(size_t)edge->number] : unknown;
}

/* One step of Viterbi's algorithm. A state that cannot be reached follows the end of a word, as in cppjieba. */
static void advance(double scores[STATES], const double moves[][STATES], const double *emitted, uint8_t *earlier) {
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

static void cut_by_states(struct model model, struct place *places, Py_ssize_t size) {
    double scores[STATES];
    const double *first = emitted_as(model, places->character);
    for (int state = 0; state < STATES; state++) scores[state] = model.log_probs->start[state] + first[state];
    for (Py_ssize_t at = 1; at < size; at++)
        advance(scores, model.log_probs->moves, emitted_as(model, places[at].character), places[at].earlier);
    enum state state = scores[END] >= scores[SINGLE] ? END : SINGLE;
    for (Py_ssize_t at = size - 1; at >= 0; state = places[at--].earlier[state])
        places[at].length = state == END || state == SINGLE ? 1 : places[at + 1].length + 1;
}

static bool is_digit(Py_UCS4 character) { return character - '0' < 10; }

static bool is_letter(Py_UCS4 character) { return (character | ' ') - 'a' < 26; }

static bool is_in_run(Py_UCS4 first, Py_UCS4 next) {
    if (first > 0x7f) return next > 0x7f;
    return is_letter(first) ? is_letter(next) || is_digit(next) : is_digit(first) && (is_digit(next) || next == '.');
}

static void cut_by_model(struct model model, struct place *places, Py_ssize_t size) {
    for (Py_ssize_t start = 0, end; start < size; start = end) {
        const Py_UCS4 first = places[start].character;
        for (end = start + 1; end < size && is_in_run(first, places[end].character);) end++;
        places[start].length = end - start;
        if (first > 0x7f) cut_by_states(model, places + start, end - start);
    }
}

/* Cuts the text between two breaks. In MIX mode, the model cuts again each run of one-character words. */
static void cut_part(struct dictionary dictionary, struct model model, struct place *places, Py_ssize_t size) {
    if (!dictionary.weights.capacity) return cut_by_model(model, places, size);
    cut_by_dictionary(dictionary, places, size);
    for (Py_ssize_t start = 0, end; model.rows.capacity && start < size; start = end < size ? end + places[end].length : end) {
        for (end = start; end < size && places[end].length == 1;) end++;
        cut_by_model(model, places + start, end - start);
    }
}

/* White space, and the full-width comma and full stop. */
static bool is_break(Py_UCS4 character) {
    return character == ' ' || character == '\t' || character == '\n' || character == 0xFF0C || character == 0x3002;
}

static struct trie as_trie(const char *packed, Py_ssize_t size) {
    return (struct trie){(struct edge *)packed, size / sizeof(struct edge)};
}

PyObject *cut_words(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *text, *weights, *rows, *log_probs;
    Py_ssize_t size, weights_size, rows_size, log_probs_size, count = 0;
    double rarest;
    if (!PyArg_ParseTuple(args, "y#(y#d)(y#y#)", &text, &size, &weights, &weights_size, &rarest, &rows, &rows_size, &log_probs,
                          &log_probs_size))
        return NULL;
    if (!weights_size && !rows_size) return PyErr_Format(PyExc_ValueError, "cut_words needs a dictionary or a model");
    const struct dictionary dictionary = {as_trie(weights, weights_size), rarest};
    const struct model model = {as_trie(rows, rows_size), (const void *)log_probs};
    size /= sizeof(Py_UCS4);
    struct place *places = calloc(size + 1, sizeof *places);
    int64_t *lengths = calloc(size + 1, sizeof *lengths);
    if (!places || !lengths) return free(places), free(lengths), PyErr_NoMemory();

    /* Giving up the GIL costs more than cutting a short text. */
    PyThreadState *thread = size > 1000 ? PyEval_SaveThread() : NULL;
    for (Py_ssize_t at = 0; at < size; at++) memcpy(&places[at].character, text + at * sizeof(Py_UCS4), sizeof(Py_UCS4));
    for (Py_ssize_t start = 0, end; start < size; start = end + 1) {
        for (end = start; end < size && !is_break(places[end].character);) end++;
        cut_part(dictionary, model, places + start, end - start);
        places[end].length = 1;
    }
    for (Py_ssize_t at = 0; at < size; at += places[at].length) lengths[count++] = places[at].length;
    if (thread) PyEval_RestoreThread(thread);

    PyObject *packed = PyBytes_FromStringAndSize((const char *)lengths, count * sizeof *lengths);
    free(places), free(lengths);
    return packed;
}
