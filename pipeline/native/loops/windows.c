/* SlidingWindowCmn on float32, with the roundings of its twin in audio/features.py. */
#include "loops.h"

#include <float.h>
#include <math.h>

static const float ROUNDING = 1e-14f; /* the smallest variance that is not rounding noise, over the largest square */

/* Each feature's sum, and sum of squares, over the first `frames` frames. */
struct totals {
    double *sums, *squares;
    int64_t frames;
};

struct job {
    const float *features;
    const int64_t *starts, *ends;
    Py_ssize_t length, width;
    bool variances;
    float *out;
    double *memory; /* ROWS_OF_MEMORY rows of `width` */
};

enum { ROWS_OF_MEMORY = 5 };

INLINE void add_frames(struct totals *totals, struct job job, int64_t until) {
    for (; totals->frames < until; totals->frames++) {
        const float *frame = job.features + totals->frames * job.width;
        for (Py_ssize_t x = 0; x < job.width; x++) totals->sums[x] += frame[x];
        if (!job.variances) continue;
        for (Py_ssize_t x = 0; x < job.width; x++) totals->squares[x] += (double)frame[x] * frame[x];
    }
}

INLINE void find_least_variances(struct job job, float *restrict least) {
    for (const float *frame = job.features; frame < job.features + job.length * job.width; frame += job.width)
        for (Py_ssize_t x = 0; x < job.width; x++) {
            float square = frame[x] * frame[x];
            least[x] = square > least[x] || isnan(square) ? square : least[x];
        }
    for (Py_ssize_t x = 0; x < job.width; x++) least[x] = ROUNDING * least[x] + FLT_MIN;
}

INLINE void normalize(struct job job) {
    Py_ssize_t width = job.width;
    memset(job.memory, 0, ROWS_OF_MEMORY * width * sizeof(double));
    struct totals before = {job.memory, job.memory + width, 0};
    struct totals through = {job.memory + 2 * width, job.memory + 3 * width, 0};
    float *least = (float *)(job.memory + 4 * width);
    if (job.variances) find_least_variances(job, least);
    for (Py_ssize_t now = 0; now < job.length; now++) {
        add_frames(&before, job, job.starts[now]);
        add_frames(&through, job, job.ends[now]);
        int64_t count = through.frames - before.frames;
        double share = 1.0 / count;
        const float *frame = job.features + now * width;
        float *restrict out = job.out + now * width;
        if (!job.variances) {
            for (Py_ssize_t x = 0; x < width; x++)
                out[x] = frame[x] - (float)((through.sums[x] - before.sums[x]) * share);
        } else if (count <= 1) {
            memset(out, 0, width * sizeof *out);
        } else {
            for (Py_ssize_t x = 0; x < width; x++) {
                double mean = (through.sums[x] - before.sums[x]) * share;
                float variance = (through.squares[x] - before.squares[x]) * share - mean * mean;
                out[x] = (frame[x] - (float)mean) / sqrtf(variance > least[x] ? variance : least[x]);
            }
        }
    }
}

VECTORS static void normalize_vectors(struct job job) { normalize(job); }

/* `starts` and `ends` bound each frame's window, and never decrease. `features` may hold many signals. */
PyObject *normalize_windows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer features, starts, ends, out;
    Py_ssize_t width;
    int variances;
    if (!PyArg_ParseTuple(args, "y*ny*y*pw*", &features, &width, &starts, &ends, &variances, &out)) return NULL;
    Py_ssize_t length = starts.len / sizeof(int64_t), values = features.len / sizeof(float);
    struct job job = {features.buf, starts.buf, ends.buf, length, width, variances, out.buf, NULL};
    bool fits = length && width > 0 && width <= values / length && ends.len == starts.len && out.len == features.len;
    for (Py_ssize_t now = 0; fits && now < length; now++) fits = job.starts[now] <= length && job.ends[now] <= length;
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "normalize_windows: the arrays' sizes do not agree");
    } else if (!(job.memory = calloc(width, ROWS_OF_MEMORY * sizeof(double)))) {
        PyErr_NoMemory();
    } else {
        Py_BEGIN_ALLOW_THREADS;
        for (Py_ssize_t size = length * width; values >= size; values -= size, job.features += size, job.out += size)
            use_vectors(loop_options) ? normalize_vectors(job) : normalize(job);
        Py_END_ALLOW_THREADS;
    }
    free(job.memory);
    PyBuffer_Release(&features);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&ends);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}
