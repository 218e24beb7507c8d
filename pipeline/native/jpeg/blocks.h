/* Decoding or skipping one 8x8 block of a baseline scan. All of it is inlined into entropy.c. */
#pragma once

#include <string.h>

#include "huffman.h"
#include "options.h"

/* A block takes at most 64 codes with their values, whatever the bits are. */
enum { LARGEST_BLOCK_BYTES = 64 * (LONGEST_CODE + LARGEST_DC_SIZE) / 8 };

/* Reads a scan without its byte stuffing. It checks no bounds: the caller does after each MCU, and pads for one. */
struct reader {
    uint64_t bits; /* the next ones are at the top */
    const uint8_t *next;
    unsigned count;
};

/* Afterwards it holds at least 56 bits. */
INLINE void refill(struct reader *reader) {
    uint64_t word;
    memcpy(&word, reader->next, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    reader->bits |= word >> reader->count;
    reader->next += (reader->count ^ 63) >> 3;
    reader->count |= 56;
}

INLINE unsigned peek(const struct reader *reader, unsigned count) { return reader->bits >> (-count & 63); }

INLINE void consume(struct reader *reader, unsigned count) {
    reader->bits <<= count;
    reader->count -= count;
}

INLINE struct reader reader_at(const uint8_t *scan, uint32_t position) {
    struct reader reader = {0, scan + position / 8, 0};
    refill(&reader);
    consume(&reader, position % 8);
    return reader;
}

INLINE uint64_t position_of(const struct reader *reader, const uint8_t *scan) {
    return (uint64_t)(reader->next - scan) * 8 - reader->count;
}

INLINE int read_symbol(struct reader *reader, const struct code_table *table) {
    unsigned at = peek(reader, SHORT_CODE), length = table->short_codes[at].length;
    if (!RARELY(length == 0)) {
        consume(reader, length);
        return table->short_codes[at].symbol;
    }
    for (length = SHORT_CODE + 1; length <= LONGEST_CODE; length++) {
        int code = peek(reader, length);
        if (code < table->end[length]) {
            consume(reader, length);
            return table->symbols[code + table->offset[length]];
        }
    }
    return NO_SYMBOL;
}

INLINE int read_value(struct reader *reader, int size) {
    int bits = reader->bits >> 1 >> (63 - size); /* two shifts, as the size may be 0 */
    consume(reader, size);
    return value_of(bits, size);
}

/* From a place along the zigzag to the place in the block. A stride that ends the block stores its last value, a zero,
 * in the last coefficient, which is not yet written. */
#define LAST_8 63, 63, 63, 63, 63, 63, 63, 63
#define LAST_64 LAST_8, LAST_8, LAST_8, LAST_8, LAST_8, LAST_8, LAST_8, LAST_8
static const uint8_t ZIGZAG[LAST_COEFFICIENT + 1 + END_OF_BLOCK] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63, LAST_64, LAST_64,
};

struct block_tables {
    const struct code_table *dc, *ac;
    const struct stride_table *strides;
    int component;
};

/* False, with nothing consumed, if no stride fits the window or the block may end with its first coefficient. */
INLINE bool take_stride(struct reader *reader, const struct stride_table *table, size_t window, size_t *place,
                        int16_t *block, bool store) {
    size_t first = *place + table->first_advance[window];
    if (RARELY(first >= LAST_COEFFICIENT)) return false;
    *place += table->advance[window];
    if (store) {
        unsigned bits = table->bits[window];
        int16_t value = (int16_t)(peek(reader, bits) + table->bias[window]);
        block[ZIGZAG[first]] = table->first_value[window];
        block[ZIGZAG[*place]] = value;
        consume(reader, bits);
    } else {
        consume(reader, table->bits[window]);
    }
    return true;
}

/* Decode into the zeroed `block` if `store`, or else only move past. False on anything that baseline JPEG forbids. */
INLINE bool walk_block(struct reader *reader, const struct block_tables *tables, int16_t *predictor, int16_t *block,
                       bool store) {
    const struct stride_table *strides = tables->strides;
    refill(reader);
    unsigned dc_size = read_symbol(reader, tables->dc);
    if (RARELY(dc_size > LARGEST_DC_SIZE)) return false;
    if (RARELY(__builtin_add_overflow(*predictor, read_value(reader, dc_size), predictor))) return false;
    if (store) block[0] = *predictor;

    size_t place = 0;
    do {
        /* Two strides take at most 40 of the 56 bits, so a window is always left. Looking it up before the refill
         * keeps the refill off the chain of dependent instructions, which sets the speed. */
        size_t window = peek(reader, WINDOW);
        refill(reader);
        if (take_stride(reader, strides, window, &place, block, store)) {
            if (place >= LAST_COEFFICIENT) break;
            if (take_stride(reader, strides, peek(reader, WINDOW), &place, block, store)) continue;
            refill(reader);
        }
        int symbol = read_symbol(reader, tables->ac);
        if (RARELY(symbol == NO_SYMBOL || !advance_of(symbol))) return false;
        place += advance_of(symbol);
        int value = read_value(reader, symbol & 15);
        if (store) block[ZIGZAG[place]] = value;
    } while (place < LAST_COEFFICIENT);
    return place - (LAST_COEFFICIENT + 1) >= END_OF_BLOCK - (LAST_COEFFICIENT + 1); /* no run went past the end */
}
