#include "checkpoints.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "draws.h"

enum {
    BUCKETS = 1 << 18,
    LANES = 4,
    MALLOC_OVERHEAD = 16,
};

struct index {
    struct index *next;
    uint64_t key, checksum;
    int count;
    struct checkpoint points[];
};

static struct {
    pthread_mutex_t lock;
    size_t budget, used;
    uint64_t secrets[2 * LANES];
    struct index *buckets[BUCKETS];
} store; /* no initialiser, which would put the buckets into the library's file */

static void lock(void) { pthread_mutex_lock(&store.lock); }
static void unlock(void) { pthread_mutex_unlock(&store.lock); }

void checkpoints_start(uint64_t seed) {
    struct draws draws = {seed};
    for (int i = 0; i < 2 * LANES; i++) store.secrets[i] = draw_bits(&draws);
    pthread_mutex_init(&store.lock, NULL);
    pthread_atfork(lock, unlock, unlock);
}

INLINE uint64_t folded_product(uint64_t a, uint64_t b) {
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

INLINE void absorb(uint64_t lanes[LANES], const uint8_t *bytes) {
    for (int i = 0; i < LANES; i++) {
        uint64_t words[2];
        memcpy(words, bytes + i * sizeof words, sizeof words);
        lanes[i] = folded_product(words[0] ^ store.secrets[i], words[1] ^ lanes[i]);
    }
}

/* Keyed with the process's secrets, so that no file can be made to collide with another. */
static uint64_t hash(const uint8_t *bytes, size_t size, uint64_t salt) {
    uint64_t lanes[LANES], result = mix(salt ^ mix(size));
    uint8_t last[LANES * 2 * sizeof(uint64_t)] = {0};
    memcpy(lanes, store.secrets + LANES, sizeof lanes);
    for (; size > sizeof last; size -= sizeof last, bytes += sizeof last) absorb(lanes, bytes);
    memcpy(last, bytes, size);
    absorb(lanes, last);
    for (int i = 0; i < LANES; i++) result = mix(result ^ lanes[i]);
    return result;
}

uint64_t checkpoints_key(const uint8_t *file, size_t size) { return hash(file, size, 0); }

static uint64_t checksum_of(uint64_t key, const struct checkpoint *points, int count) {
    return hash((const uint8_t *)points, count * sizeof *points, key);
}

static size_t cost_of(int count) { return sizeof(struct index) + count * sizeof(struct checkpoint) + MALLOC_OVERHEAD; }

/* The link that points at the key's index, or else the empty one at the end of its chain. */
static struct index **find(uint64_t key) {
    struct index **link = &store.buckets[key % BUCKETS];
    while (*link && (*link)->key != key) link = &(*link)->next;
    return link;
}

int checkpoints_load(uint64_t key, struct checkpoint *points, int capacity) {
    int count = 0;
    uint64_t checksum = 0;
    lock();
    const struct index *index = *find(key);
    if (index && index->count <= capacity) {
        count = index->count;
        checksum = index->checksum;
        memcpy(points, index->points, count * sizeof *points);
    }
    unlock();
    return count && checksum == checksum_of(key, points, count) ? count : 0;
}

void checkpoints_save(uint64_t key, const struct checkpoint *points, int count) {
    struct index *index = malloc(sizeof *index + count * sizeof *points);
    if (!index) return;
    *index = (struct index){NULL, key, checksum_of(key, points, count), count};
    memcpy(index->points, points, count * sizeof *points);

    lock();
    struct index **link = find(key), *unused = index;
    size_t used = store.used + cost_of(count) - (*link ? cost_of((*link)->count) : 0);
    if (used <= store.budget) {
        unused = *link;
        index->next = unused ? unused->next : NULL;
        *link = index;
        store.used = used;
    }
    unlock();
    free(unused);
}

void checkpoints_limit(size_t budget) {
    lock();
    for (int i = 0; i < BUCKETS && store.used > budget; i++) {
        for (struct index *index; (index = store.buckets[i]); free(index)) {
            store.buckets[i] = index->next;
            store.used -= cost_of(index->count);
        }
    }
    store.budget = budget;
    unlock();
}

size_t checkpoints_bytes(void) {
    lock();
    size_t used = store.used;
    unlock();
    return used;
}
