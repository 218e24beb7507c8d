/* Each output row of bytes is a weighted sum of neighbouring input rows. vision/cubic.py makes the weights. */
#include "loops.h"

enum {
    FRACTION_BITS = 22, /* as in cubic.py */
    STRIP = 1024,       /* so many columns are summed at a time, to stay in the L1 cache */
};

struct blend {
    const uint8_t *rows;
    const int32_t *firsts, *weights;
    Py_ssize_t row_size, count, taps;
    uint8_t *out;
};

INLINED void blend_strip(const uint8_t *restrict from, Py_ssize_t row_size, const int32_t *weights, Py_ssize_t taps,
                         int length, uint8_t *restrict to) {
    int32_t sums[STRIP];
    for (int x = 0; x < length; x++) sums[x] = 1 << (FRACTION_BITS - 1);
    for (Py_ssize_t tap = 0; tap < taps; tap++, from += row_size) {
        int32_t weight = weights[tap];
        if (!weight) continue;
        for (int x = 0; x < length; x++) sums[x] += from[x] * weight;
    }
    for (int x = 0; x < length; x++) {
        int32_t value = sums[x] >> FRACTION_BITS;
        to[x] = value < 0 ? 0 : value > 255 ? 255 : value;
    }
}

INLINED void blend_all(struct blend job) {
    for (Py_ssize_t y = 0; y < job.count; y++)
        for (Py_ssize_t x = 0; x < job.row_size; x += STRIP)
            blend_strip(job.rows + job.firsts[y] * job.row_size + x, job.row_size, job.weights + y * job.taps, job.taps,
                        job.row_size - x < STRIP ? job.row_size - x : STRIP, job.out + y * job.row_size + x);
}

AVX2 void blend_all_avx2(struct blend job) { blend_all(job); }

PyObject *blend_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer rows, firsts, weights, out;
    Py_ssize_t row_size;
    if (!PyArg_ParseTuple(args, "y*ny*y*w*", &rows, &row_size, &firsts, &weights, &out)) return NULL;
    Py_ssize_t count = firsts.len / sizeof(int32_t), taps = count ? weights.len / sizeof(int32_t) / count : 0;
    struct blend job = {rows.buf, firsts.buf, weights.buf, row_size, count, taps, out.buf};
    bool fits = row_size > 0 && out.len / row_size == count;
    for (Py_ssize_t y = 0; fits && y < count; y++)
        fits = job.firsts[y] >= 0 && job.firsts[y] + taps <= rows.len / row_size;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        use_avx2() ? blend_all_avx2(job) : blend_all(job);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&rows);
    PyBuffer_Release(&firsts);
    PyBuffer_Release(&weights);
    PyBuffer_Release(&out);
    return fits ? Py_BuildValue("") : PyErr_Format(PyExc_ValueError, "blend_rows: the arrays' sizes do not agree");
}
