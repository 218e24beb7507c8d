/* Look-up tables made from a JPEG file's Huffman tables. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    LONGEST_CODE = 16,
    SHORT_CODE = 8,      /* codes up to this long are found in one look-up */
    WINDOW = 11,         /* the bits that choose a stride */
    LARGEST_DC_SIZE = 11,
    LARGEST_AC_SIZE = 10,
    LAST_COEFFICIENT = 63,
    END_OF_BLOCK = 128,  /* an advance that no run of zeros can reach */
    NO_SYMBOL = -1,
};

/* For decoding one symbol at a time. */
struct code_table {
    struct {
        uint8_t length, symbol; /* length 0: a longer code */
    } short_codes[1 << SHORT_CODE];
    int32_t end[LONGEST_CODE + 1];    /* by length: one past the last code */
    int32_t offset[LONGEST_CODE + 1]; /* by length: from a code to its place in `symbols` */
    const uint8_t *symbols;
};

/* A stride is one or two AC coefficients, taken in one look-up of the next WINDOW bits. The window holds all of the
 * first, and the code and sign of the last. A stride of one has a zero as its first, where none is written yet.
 * The fields are separate arrays so that skipping, which needs only the first three, stays in the L1 cache. */
struct stride_table {
    uint8_t bits[1 << WINDOW];          /* of the whole stride */
    uint8_t advance[1 << WINDOW];       /* along the zigzag, to the last coefficient */
    uint8_t first_advance[1 << WINDOW]; /* LAST_COEFFICIENT where no stride fits the window */
    int8_t first_value[1 << WINDOW];
    uint16_t bias[1 << WINDOW];         /* added to the stride's bits, modulo 2^16, it gives the last value */
};

/* `counts[n]` is the number of codes of n bits. False if they are no prefix code. */
bool build_code_table(struct code_table *table, const uint8_t counts[LONGEST_CODE + 1], const uint8_t symbols[256]);

void build_stride_table(struct stride_table *table, const struct code_table *codes);

/* How far an AC symbol moves along the zigzag, or 0 if baseline JPEG has no such symbol. */
static inline int advance_of(int symbol) {
    int zeros = symbol >> 4, size = symbol & 15;
    if (size) return size <= LARGEST_AC_SIZE ? zeros + 1 : 0;
    return zeros == 0 ? END_OF_BLOCK : zeros == 15 ? 16 : 0;
}

/* The number that `size` bits stand for: those that start with 0 are negative. */
static inline int value_of(int bits, int size) {
    int mask = (1 << size) - 1;
    return bits - (mask & -(bits <= mask >> 1));
}
