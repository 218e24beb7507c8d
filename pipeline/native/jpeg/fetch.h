/* Asking for memory before it is needed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64 };

/* Any address will do: nothing is read from it. */
static inline __attribute__((always_inline)) void fetch(const void *at, ptrdiff_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)at + ahead));
}
