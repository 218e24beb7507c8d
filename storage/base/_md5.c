/* MD5 (RFC 1321) of sixteen messages at once, one in each lane of a vector: parts of a file, or small files in memory.
 *
 * One MD5 is a chain of dependent steps, slower than a fast network. The parts of a multipart object are independent.
 */
#include "python_api.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Words are loaded in the machine's byte order."
#endif

enum { LANES = 16, BLOCK = 64, PIECE = 32 << 10, STRIDE = PIECE + 3 * BLOCK /* lanes then fall in different cache sets */ };
static const long long FARTHEST = 1LL << 60;

typedef uint32_t Lanes[LANES]; /* one word of each message */

static const uint32_t SINES[64] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391,
};
static const uint32_t FIRST_STATE[4] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};
static const int SHIFTS[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};

#ifdef __x86_64__
#define SETTLE(value) __asm__("" : "+v"(value)) /* the compiler may not regroup sums across this */
#else
#define SETTLE(value) (void)0
#endif
#define EACH(index, count) _Pragma("GCC unroll 64") for (int index = 0; index < (count); index++)

/* Defines `name`, on `groups` vectors of `width` words. Each must fit a register: compilers split wider ones through memory.
 * `load` takes one block from each of their lanes, turned so that a row holds the same word of them all.
 */
#define DEFINE_ABSORB(name, width, groups, load)                                                                       \
    static void name(Lanes state[4], const uint8_t *lanes, size_t length) {                                            \
        typedef uint32_t Words __attribute__((vector_size(4 * width), aligned(4), may_alias));                         \
        const uint32_t *volatile sines = SINES; /* loading them is quicker than what GCC does with constants */        \
        for (size_t at = 0; at < length; at += BLOCK) {                                                                \
            const uint32_t *const sine = sines;                                                                        \
            _Alignas(64) Lanes message[16];                                                                            \
            Words words[4][groups];                                                                                    \
            load(message, lanes + at, groups * width);                                                                 \
            EACH(word, 4) EACH(group, groups) words[word][group] = ((Words *)state[word])[group];                      \
            EACH(step, 64) EACH(group, groups) {                                                                       \
                const int round = step / 16, shift = SHIFTS[round][step % 4];                                          \
                const int order[4] = {step, 5 * step + 1, 3 * step + 5, 7 * step};                                     \
                const Words a = words[-step & 3][group], b = words[(1 - step) & 3][group];                             \
                const Words c = words[(2 - step) & 3][group], d = words[(3 - step) & 3][group];                        \
                /* Only `b` comes from the step before, so all that can be done without it is done first. */           \
                const Words early[4] = {a, a + (c & ~d), a, a};                                                        \
                Words sum = early[round] + sine[step] + ((Words *)message[order[round] % 16])[group], cd = c ^ d;      \
                SETTLE(sum);                                                                                           \
                if (round == 2) SETTLE(cd);                                                                            \
                sum += (Words[4]){d ^ (b & cd), b & d, b ^ cd, c ^ (b | ~d)}[round];                                   \
                words[-step & 3][group] = b + (sum << shift | sum >> (32 - shift));                                    \
            }                                                                                                          \
            EACH(word, 4) EACH(group, groups) ((Words *)state[word])[group] += words[word][group];                     \
        }                                                                                                              \
    }

static inline void load_by_words(Lanes message[16], const uint8_t *blocks, int count) {
    for (int lane = 0; lane < count; lane++)
        for (int word = 0; word < 16; word++) memcpy(&message[word][lane], blocks + lane * STRIDE + 4 * word, 4);
}

DEFINE_ABSORB(absorb_anywhere, 4, 4, load_by_words)

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))

/* Transposes squares of four words, one in each half of a vector, by interleaving their rows twice. */
AVX2 static inline void load_fours(Lanes message[16], const uint8_t *blocks, int count) {
    for (int word = 0; word < 16; word += 4)
        for (int lane = 0; lane < count; lane += 8) {
            __m256i rows[3][4];
            for (int row = 0; row < 4; row++) {
                const uint8_t *low = blocks + (lane + row) * STRIDE + 4 * word, *high = low + 4 * STRIDE;
                const __m256i half = _mm256_castsi128_si256(_mm_loadu_si128((const void *)low));
                rows[0][row] = _mm256_inserti128_si256(half, _mm_loadu_si128((const void *)high), 1);
            }
            for (int pass = 0; pass < 2; pass++)
                for (int row = 0; row < 2; row++) {
                    rows[pass + 1][2 * row] = _mm256_unpacklo_epi32(rows[pass][row], rows[pass][row + 2]);
                    rows[pass + 1][2 * row + 1] = _mm256_unpackhi_epi32(rows[pass][row], rows[pass][row + 2]);
                }
            for (int row = 0; row < 4; row++) _mm256_storeu_si256((void *)&message[word + row][lane], rows[2][row]);
        }
}

AVX2 DEFINE_ABSORB(absorb_avx2, 8, 2, load_fours)
AVX2 DEFINE_ABSORB(absorb_first_eight, 8, 1, load_fours)
#endif

static void absorb_fastest(Lanes state[4], const uint8_t *lanes, size_t length, int busy, int widest) {
#ifdef __x86_64__
    if (widest >= 256 && __builtin_cpu_supports("avx2"))
        return (busy > 8 ? absorb_avx2 : absorb_first_eight)(state, lanes, length);
#endif
    absorb_anywhere(state, lanes, length);
}

/* Returns 0, an errno, or -1 at the end of the file. */
static int read_exactly(int file, uint8_t *into, size_t length, int64_t offset) {
    while (length) {
        ssize_t count = pread(file, into, length, offset);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return count ? errno : -1;
        into += count, length -= count, offset += count;
    }
    return 0;
}

/* A stretch of one message, which is in memory or else at `start` in a file. */
typedef struct {
    char *bytes;
    long long start, size, done, stop; /* `done` and `stop` count the padding too */
    uint32_t state[4];
} Stretch;

static long long with_padding(long long size) { return (size + 8) / BLOCK * BLOCK + BLOCK; }

static int take(Stretch *stretch, int file, uint8_t *into, long long length) {
    const long long left = stretch->size - stretch->done, own = left < 0 ? 0 : left < length ? left : length;
    const uint64_t bits = (uint64_t)stretch->size * 8;
    const int error = stretch->bytes ? 0 : read_exactly(file, into, own, stretch->start + stretch->done);
    if (stretch->bytes && own) memcpy(into, stretch->bytes + stretch->done, own);
    memset(into + own, 0, length - own);
    if (0 <= left && left < length) into[left] = 0x80;
    stretch->done += length;
    if (stretch->done == with_padding(stretch->size)) memcpy(into + length - 8, &bits, 8);
    return error;
}

/* The busy lanes are kept first, and one that ends its stretch makes room for the next. Returns what `read_exactly` does. */
static int hash_stretches(Stretch *stretches, Py_ssize_t count, int file, int widest, uint8_t *lanes) {
    Stretch *in[LANES], *next = stretches;
    _Alignas(64) Lanes state[4] = {{0}};
    for (int busy = 0; busy || next < stretches + count;) {
        while (busy < LANES && next < stretches + count) in[busy++] = next++;
        long long length = PIECE;
        for (int lane = 0; lane < busy; lane++)
            if (in[lane]->stop - in[lane]->done < length) length = in[lane]->stop - in[lane]->done;
        for (int lane = 0, error; lane < busy; lane++) {
            if ((error = take(in[lane], file, lanes + lane * STRIDE, length))) return error;
            for (int word = 0; word < 4; word++) state[word][lane] = in[lane]->state[word];
        }
        absorb_fastest(state, lanes, length, busy, widest);
        for (int lane = busy - 1; lane >= 0; lane--) {
            for (int word = 0; word < 4; word++) in[lane]->state[word] = state[word][lane];
            if (in[lane]->done == in[lane]->stop) in[lane] = in[--busy];
        }
    }
    return 0;
}

/* Both return 0, or -1 with an exception set. */
typedef int Parse(PyObject *item, Stretch *stretch);

static int parse_message(PyObject *item, Stretch *stretch) {
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(item, &stretch->bytes, &size)) return -1;
    stretch->size = size, stretch->stop = with_padding(size);
    return 0;
}

static int parse_part(PyObject *item, Stretch *s) {
    const char *before;
    Py_ssize_t length;
    if (!PyArg_Parse(item, "(LLLLy#)", &s->start, &s->size, &s->done, &s->stop, &before, &length)) return -1;
    if (s->start < 0 || s->start > FARTHEST || s->done < 0 || s->done > s->stop || s->stop > s->size ||
        s->size > FARTHEST || s->done % BLOCK || (s->stop < s->size && s->stop % BLOCK) || length != (s->done ? 16 : 0)) {
        PyErr_Format(PyExc_ValueError, "cannot hash bytes %lld to %lld of %lld", s->done, s->stop, s->size);
        return -1;
    }
    memcpy(s->state, before, length);
    if (s->stop == s->size) s->stop = with_padding(s->size);
    return 0;
}

static PyObject *states(PyObject *items, Parse parse, int file, int widest) {
    static uint8_t shared_lanes[LANES * STRIDE]; /* for messages in memory, which are too short to give up the GIL for */
    const Py_ssize_t count = PyTuple_Size(items);
    Stretch *stretches = calloc(count + 1, sizeof *stretches);
    uint8_t *lanes = file < 0 ? shared_lanes : calloc(LANES, STRIDE);
    PyObject *joined = stretches && lanes ? PyBytes_FromStringAndSize(NULL, 16 * count) : PyErr_NoMemory();
    for (Py_ssize_t at = 0; joined && at < count; at++) {
        memcpy(stretches[at].state, FIRST_STATE, 16);
        if (parse(PyTuple_GetItem(items, at), &stretches[at])) Py_CLEAR(joined);
    }
    if (joined) {
        PyThreadState *thread = file < 0 ? NULL : PyEval_SaveThread();
        const int error = hash_stretches(stretches, count, file, widest, lanes);
        if (thread) PyEval_RestoreThread(thread);
        for (Py_ssize_t at = 0; at < count; at++) memcpy(PyBytes_AsString(joined) + 16 * at, stretches[at].state, 16);
        if (error < 0) PyErr_SetString(PyExc_EOFError, "the file ends before a part does");
        if (error > 0) errno = error, PyErr_SetFromErrno(PyExc_OSError);
        if (error) Py_CLEAR(joined);
    }
    if (lanes != shared_lanes) free(lanes);
    free(stretches);
    return joined;
}

static PyObject *advance(PyObject *module, PyObject *arguments) {
    int file, widest;
    PyObject *parts;
    if (!PyArg_ParseTuple(arguments, "iO!i", &file, &PyTuple_Type, &parts, &widest)) return NULL;
    return states(parts, parse_part, file, widest);
}

static PyObject *digests_of(PyObject *module, PyObject *messages) { return states(messages, parse_message, -1, 256); }

static PyMethodDef methods[] = {
    {"advance", advance, METH_VARARGS,
     "advance(file, parts, widest): for each (start, size, begin, end, state at begin), the state at end, all joined.\n"
     "The state at 0 is b'', and that at `size` is the MD5."},
    {"digests_of", digests_of, METH_VARARGS, "digests_of(*messages): their MD5s, joined. Quickest with the longest first."},
    {0},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_md5", .m_methods = methods};

PyMODINIT_FUNC PyInit__md5(void) { return PyModuleDef_Init(&definition); }
