/* Reads or measures many files and gives up the GIL twice at most, where Python's own calls would do so for each. */
#include "../base/python_api.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

typedef struct {
    PyObject *name, *content;
    const char *path;
    char *bytes;
    Py_ssize_t size;
    long long modified_ns;
    bool usable;
} File;

static bool measure(File *file) {
    struct stat status;
    if (stat(file->path, &status) || !S_ISREG(status.st_mode)) return false;
    file->size = status.st_size;
    file->modified_ns = status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec;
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

static bool measure_all(PyObject *paths, File *files, Py_ssize_t count) {
    for (Py_ssize_t at = 0; at < count; at++) {
        if (!PyUnicode_FSConverter(PyTuple_GetItem(paths, at), &files[at].name)) return false;
        files[at].path = PyBytes_AsString(files[at].name);
    }
    PyThreadState *thread = PyEval_SaveThread();
    for (File *file = files; file < files + count; file++) file->usable = measure(file);
    PyEval_RestoreThread(thread);
    return true;
}

static PyObject *sizes_and_times_of(File *files, Py_ssize_t count) {
    PyObject *found = PyList_New(count);
    for (Py_ssize_t at = 0; found && at < count; at++) {
        const File *file = files + at;
        PyObject *item = file->usable ? Py_BuildValue("nL", file->size, file->modified_ns) : Py_BuildValue("");
        if (item) PyList_SetItem(found, at, item);
        else Py_CLEAR(found);
    }
    return found;
}

static PyObject *contents_of(File *files, Py_ssize_t count) {
    for (File *file = files; file < files + count; file++) {
        if (!file->usable) continue;
        if (!(file->content = PyBytes_FromStringAndSize(NULL, file->size))) return NULL;
        file->bytes = PyBytes_AsString(file->content);
    }
    PyThreadState *thread = PyEval_SaveThread();
    for (File *file = files; file < files + count; file++) file->usable = file->usable && fill(file);
    PyEval_RestoreThread(thread);
    PyObject *contents = PyList_New(count);
    for (Py_ssize_t at = 0; contents && at < count; at++)
        PyList_SetItem(contents, at, Py_BuildValue("O", files[at].usable ? files[at].content : Py_None));
    return contents;
}

static PyObject *with_measured(PyObject *paths, PyObject *(*answer)(File *, Py_ssize_t)) {
    const Py_ssize_t count = PyTuple_Size(paths);
    File *files = calloc(count + 1, sizeof *files);
    if (!files) return PyErr_NoMemory();
    PyObject *result = measure_all(paths, files, count) ? answer(files, count) : NULL;
    for (File *file = files; file < files + count; file++) Py_DecRef(file->name), Py_DecRef(file->content);
    free(files);
    return result;
}

static PyObject *read_whole(PyObject *module, PyObject *paths) { return with_measured(paths, contents_of); }

static PyObject *stat_all(PyObject *module, PyObject *paths) { return with_measured(paths, sizes_and_times_of); }

static PyMethodDef methods[] = {
    {"read_whole", read_whole, METH_VARARGS,
     "read_whole(*paths): the bytes of each, or None if it is no plain file, cannot be read or changes its size."},
    {"stat_all", stat_all, METH_VARARGS,
     "stat_all(*paths): the size and the mtime in nanoseconds of each, or None if it is no plain file or is not found."},
    {0},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_files", .m_methods = methods};

PyMODINIT_FUNC PyInit__files(void) { return PyModuleDef_Init(&definition); }
