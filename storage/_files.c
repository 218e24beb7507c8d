/* Reads many whole files and gives up the GIL twice in all, where Python's own calls would do so six times for each. */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030A0000
#endif
#include <Python.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    PyObject *name, *content;
    const char *path;
    char *bytes;
    Py_ssize_t size;
    bool usable;
} File;

static bool measure(File *file) {
    struct stat status;
    if (stat(file->path, &status) || !S_ISREG(status.st_mode)) return false;
    file->size = status.st_size;
    return file->size == status.st_size;
}

/* False unless the file ends exactly where it did when it was measured. */
static bool fill(const File *file) {
    const int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    Py_ssize_t done = 0, count;
    while (done < file->size && (count = read(descriptor, file->bytes + done, file->size - done)) > 0) done += count;
    char beyond;
    const bool whole = done == file->size && read(descriptor, &beyond, 1) == 0;
    close(descriptor);
    return whole;
}

static PyObject *contents_of(PyObject *paths, File *files, Py_ssize_t count) {
    for (Py_ssize_t at = 0; at < count; at++) {
        if (!PyUnicode_FSConverter(PyTuple_GetItem(paths, at), &files[at].name)) return NULL;
        files[at].path = PyBytes_AsString(files[at].name);
    }
    PyThreadState *thread = PyEval_SaveThread();
    for (File *file = files; file < files + count; file++) file->usable = measure(file);
    PyEval_RestoreThread(thread);
    for (File *file = files; file < files + count; file++) {
        if (!file->usable) continue;
        if (!(file->content = PyBytes_FromStringAndSize(NULL, file->size))) return NULL;
        file->bytes = PyBytes_AsString(file->content);
    }
    thread = PyEval_SaveThread();
    for (File *file = files; file < files + count; file++) file->usable = file->usable && fill(file);
    PyEval_RestoreThread(thread);
    PyObject *contents = PyList_New(count);
    for (Py_ssize_t at = 0; contents && at < count; at++)
        PyList_SetItem(contents, at, Py_NewRef(files[at].usable ? files[at].content : Py_None));
    return contents;
}

static PyObject *read_whole(PyObject *module, PyObject *paths) {
    const Py_ssize_t count = PyTuple_Size(paths);
    File *files = calloc(count + 1, sizeof *files);
    if (!files) return PyErr_NoMemory();
    PyObject *contents = contents_of(paths, files, count);
    for (File *file = files; file < files + count; file++) Py_DecRef(file->name), Py_DecRef(file->content);
    free(files);
    return contents;
}

static PyMethodDef methods[] = {
    {"read_whole", read_whole, METH_VARARGS,
     "read_whole(*paths): the bytes of each, or None if it is no plain file, cannot be read or changes its size."},
    {0},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_files", .m_methods = methods};

PyMODINIT_FUNC PyInit__files(void) { return PyModuleDef_Init(&definition); }
