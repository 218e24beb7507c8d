/* A trie is stored as a hash table of edges with linear probing. An edge's key is its parent's slot and its character. */
#pragma once

#include "loops.h"

#include <math.h>

#include "../jpeg/mix.h"

struct edge {
    uint64_t key;  /* 0 in a free slot */
    double number; /* NAN where no word ends */
};

struct trie {
    struct edge *edges;
    size_t capacity; /* a power of two; at least one slot always stays free */
};

INLINE uint64_t edge_key(struct trie trie, const struct edge *parent, Py_UCS4 character) {
    return (uint64_t)(parent ? parent - trie.edges + 2 : 1) << 32 | character;
}

INLINE struct edge *slot_of(struct trie trie, uint64_t key) {
    size_t slot = mix(key) & (trie.capacity - 1);
    while (trie.edges[slot].key && trie.edges[slot].key != key) slot = (slot + 1) & (trie.capacity - 1);
    return &trie.edges[slot];
}

/* The edge from `parent` (NULL for the root) that has this character, or NULL if there is none. */
INLINE const struct edge *follow(struct trie trie, const struct edge *parent, Py_UCS4 character) {
    const struct edge *edge = slot_of(trie, edge_key(trie, parent, character));
    return edge->key ? edge : NULL;
}
