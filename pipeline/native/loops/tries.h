/* A trie is an open hash table of edges, each found by its parent's place and its character. */
#pragma once

#include "loops.h"

#include <math.h>

#include "../jpeg/mix.h"

struct edge {
    uint64_t key;  /* 0 in a free place */
    double number; /* NAN where no word ends */
};

struct trie {
    struct edge *edges;
    size_t room; /* a power of two, and never filled */
};

INLINED uint64_t edge_key(struct trie trie, const struct edge *parent, Py_UCS4 character) {
    return (uint64_t)(parent ? parent - trie.edges + 2 : 1) << 32 | character;
}

INLINED struct edge *place_of(struct trie trie, uint64_t key) {
    size_t place = mix(key) & (trie.room - 1);
    while (trie.edges[place].key && trie.edges[place].key != key) place = (place + 1) & (trie.room - 1);
    return &trie.edges[place];
}

/* NULL stands for the root as `parent`, and for no such edge as the result. */
INLINED const struct edge *follow(struct trie trie, const struct edge *parent, Py_UCS4 character) {
    const struct edge *edge = place_of(trie, edge_key(trie, parent, character));
    return edge->key ? edge : NULL;
}
