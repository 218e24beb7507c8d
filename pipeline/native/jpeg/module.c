/* The Python module: it turns objects into pointers, and does all the work with the GIL released. */
#include "../../../storage/base/python_api.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoints.h"
#include "jpeg.h"
#include "row.h"

enum {
    MAX_STEPS = 16,         /* as in steps.py */
    LARGEST_KEPT = 8 << 20, /* a thread gives back larger buffers after each call */
};

static pthread_key_t workspace_key;

static void trim_workspace(struct workspace *workspace, size_t largest) {
    for (int i = 0; i < BUFFERS; i++)
        if (workspace->buffers[i].size > largest) buffer_free(&workspace->buffers[i]);
}

static void free_workspace(void *workspace) {
    trim_workspace(workspace, 0);
    free(workspace);
}

static struct workspace *own_workspace(void) {
    struct workspace *workspace = pthread_getspecific(workspace_key);
    if (!workspace && (workspace = calloc(1, sizeof *workspace))) pthread_setspecific(workspace_key, workspace);
    return workspace;
}

/* The pixels in a buffer's last three axes, or none if it is not of `ndim` axes with RGB bytes. */
static struct array array_of(const Py_buffer *view, int ndim) {
    if (view->ndim != ndim || !view->len || !view->format || strcmp(view->format, "B")) return (struct array){0};
    const Py_ssize_t *shape = view->shape + ndim - 3, *strides = view->strides + ndim - 3;
    if (shape[0] > MAX_PIXELS || shape[1] > MAX_PIXELS || shape[2] != CHANNELS) return (struct array){0};
    return (struct array){view->buf, shape[0], shape[1], {strides[0], strides[1], strides[2]}};
}

/* `bytes`, a row of uint8, or one NumPy string, as MindRecord files give. */
static bool is_file_content(const Py_buffer *view) {
    if (!view->format || !PyBuffer_IsContiguous(view, 'C')) return false;
    return (view->ndim == 1 && !strcmp(view->format, "B")) ||
           (view->len == view->itemsize && strchr(view->format, 's'));
}

struct job {
    Py_buffer view; /* keeps the input alive and in place */
    struct input input;
    bool done;
};

/* Whatever is unsuitable gives an empty input, and the plain transforms will say what is wrong with it. */
static void describe(PyObject *item, enum source source, struct job *job) {
    bool is_path = PyUnicode_CheckExact(item);
    PyObject *holder = is_path ? PyUnicode_EncodeFSDefault(item) : Py_BuildValue("O", item);
    if (!holder || PyObject_GetBuffer(holder, &job->view, PyBUF_RECORDS_RO)) {
        PyErr_Clear();
    } else if (source == PIXELS) {
        job->input.array = array_of(&job->view, 3);
    } else if (is_path) {
        if (!memchr(job->view.buf, 0, job->view.len)) job->input.path = job->view.buf;
    } else if (is_file_content(&job->view)) {
        job->input.bytes = job->view.buf;
        job->input.size = job->view.len;
    }
    Py_XDECREF(holder);
}

static bool describe_all(PyObject *inputs, enum source source, struct job *jobs, Py_ssize_t count) {
    /* A stack of images is one buffer, with no object made for each row. */
    if (source == PIXELS && PyObject_CheckBuffer(inputs) &&
        !PyObject_GetBuffer(inputs, &jobs->view, PyBUF_RECORDS_RO)) {
        struct array array = array_of(&jobs->view, 4);
        for (Py_ssize_t i = 0; array.pixels && i < count; i++) {
            jobs[i].input.array = array;
            jobs[i].input.array.pixels += i * jobs->view.strides[0];
        }
        if (array.pixels) return true;
        PyBuffer_Release(&jobs->view);
    }
    PyErr_Clear();
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PySequence_GetItem(inputs, i);
        if (!item) return false;
        describe(item, source, &jobs[i]);
        Py_DECREF(item);
    }
    return true;
}

static PyObject *list_undone(const struct job *jobs, Py_ssize_t count) {
    PyObject *undone = PyList_New(0);
    for (Py_ssize_t i = 0; undone && i < count; i++) {
        if (jobs[i].done) continue;
        PyObject *index = PyLong_FromSsize_t(i);
        if (!index || PyList_Append(undone, index)) Py_CLEAR(undone);
        Py_XDECREF(index);
    }
    return undone;
}

static PyObject *run_rows(const struct program *program, PyObject *inputs, const Py_buffer *keys,
                          const Py_buffer *augmentations, const Py_buffer *out) {
    Py_ssize_t count = PySequence_Size(inputs);
    if (count <= 0) return count ? NULL : PyList_New(0);
    int64_t row_size = (int64_t)program->output.height * program->output.width * CHANNELS * program->output.item_size;
    if (keys->len != count * (Py_ssize_t)sizeof(uint64_t) || out->len % count || out->len / count != row_size)
        return PyErr_Format(PyExc_ValueError, "a kernel needs a 64-bit key and a row of `out` for each input");

    struct workspace *workspace = own_workspace();
    struct job *jobs = workspace ? calloc(count, sizeof *jobs) : NULL;
    if (!jobs) return PyErr_NoMemory();
    PyObject *undone = NULL;
    if (describe_all(inputs, program->source, jobs, count)) {
        int each = augmentations->len / sizeof(struct augmentation) / count;
        Py_BEGIN_ALLOW_THREADS;
        for (Py_ssize_t i = 0; i < count; i++) {
            uint64_t *key = (uint64_t *)keys->buf + i;
            jobs[i].input.augmentation_count = each;
            jobs[i].input.augmentations = (const struct augmentation *)augmentations->buf + i * each;
            jobs[i].done = run_row(program, &jobs[i].input, key, workspace, (uint8_t *)out->buf + i * row_size);
        }
        trim_workspace(workspace, LARGEST_KEPT);
        Py_END_ALLOW_THREADS;
        undone = list_undone(jobs, count);
    }
    for (Py_ssize_t i = 0; i < count; i++) PyBuffer_Release(&jobs[i].view);
    free(jobs);
    return undone;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
    struct step steps[MAX_STEPS];
    struct program program = {.steps = steps};
    struct output *output = &program.output;
    const char *packed_steps, *table, *formulas;
    Py_ssize_t steps_size, table_size, formulas_size;
    int source, channels_first;
    PyObject *inputs, *undone = NULL;
    Py_buffer keys, augmentations, out;
    if (!PyArg_ParseTuple(args, "iy#y#y#pi(ii)Ow*y*w*", &source, &packed_steps, &steps_size, &table, &table_size, &formulas,
                          &formulas_size, &channels_first, &program.options, &output->height, &output->width, &inputs,
                          &keys, &augmentations, &out))
        return NULL;
    if ((size_t)steps_size > sizeof steps || steps_size % sizeof *steps || formulas_size != sizeof output->formulas) {
        PyErr_SetString(PyExc_ValueError, "the extension does not match steps.py: install mslaunch again");
    } else {
        program.source = source;
        program.step_count = steps_size / sizeof *steps;
        memcpy(steps, packed_steps, steps_size);
        output->channels_first = channels_first;
        output->item_size = table_size / (CHANNELS * 256);
        output->table = table;
        memcpy(output->formulas, formulas, formulas_size);
        undone = run_rows(&program, inputs, &keys, &augmentations, &out);
    }
    PyBuffer_Release(&keys);
    PyBuffer_Release(&augmentations);
    PyBuffer_Release(&out);
    return undone;
}

static PyObject *jpeg_size(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *bytes;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &bytes, &size)) return NULL;
    struct jpeg_file file;
    bool opened = jpeg_file_open(&file, (const uint8_t *)bytes, size);
    jpeg_file_close(&file);
    return opened ? Py_BuildValue("ii", file.height, file.width) : Py_BuildValue("");
}

static bool decode_into(const char *bytes, size_t size, struct box box, int options, struct buffer *memory,
                        uint8_t *out) {
    struct jpeg_file file;
    struct copier copier = copier_to(out, box.width);
    bool done = jpeg_file_open(&file, (const uint8_t *)bytes, size) &&
                jpeg_file_decode(&file, box, FROM_THE_BOX, options, memory, &copier.sink);
    jpeg_file_close(&file);
    return done;
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *bytes;
    Py_ssize_t size;
    struct box box;
    int options;
    Py_buffer out;
    struct workspace *workspace = own_workspace();
    if (!workspace) return PyErr_NoMemory();
    if (!PyArg_ParseTuple(args, "y#(iiii)iw*", &bytes, &size, &box.top, &box.left, &box.height, &box.width, &options,
                          &out))
        return NULL;
    bool done = out.len / CHANNELS == (int64_t)box.height * box.width;
    Py_BEGIN_ALLOW_THREADS;
    done = done && decode_into(bytes, size, box, options, &workspace->buffers[ENTROPY_TABLES], out.buf);
    trim_workspace(workspace, LARGEST_KEPT);
    Py_END_ALLOW_THREADS;
    PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}

static PyObject *limit_checkpoints(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long budget;
    if (!PyArg_ParseTuple(args, "K", &budget)) return NULL;
    checkpoints_limit(budget);
    return Py_NewRef(Py_None);
}

static PyObject *checkpoint_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyLong_FromSize_t(checkpoints_bytes());
}

static PyMethodDef METHODS[] = {
    {"run", run, METH_VARARGS,
     "run(*program, size, inputs, keys, augmentations, out): fill `out`, and list the rows left undone."},
    {"jpeg_size", jpeg_size, METH_VARARGS, "jpeg_size(file): (height, width), or None if `decode` cannot take it."},
    {"decode", decode, METH_VARARGS, "decode(file, box, options, out): whether the box was decoded into `out`."},
    {"limit_checkpoints", limit_checkpoints, METH_VARARGS, "limit_checkpoints(bytes): bound their memory."},
    {"checkpoint_bytes", checkpoint_bytes, METH_NOARGS, "The memory that checkpoints take."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_images", .m_size = -1, .m_methods = METHODS};

PyMODINIT_FUNC PyInit__images(void) {
    if (pthread_key_create(&workspace_key, free_workspace)) return PyErr_NoMemory();
    PyObject *secrets = PyImport_ImportModule("secrets");
    PyObject *seed = secrets ? PyObject_CallMethod(secrets, "randbits", "i", 64) : NULL;
    Py_XDECREF(secrets);
    if (!seed) return NULL;
    checkpoints_start(PyLong_AsUnsignedLongLong(seed));
    Py_DECREF(seed);
    return PyModule_Create(&MODULE);
}
