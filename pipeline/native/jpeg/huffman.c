#include "huffman.h"

#include <string.h>

enum { LARGEST_FIRST_SIZE = 7 }; /* `first_value` has eight bits */

/* A code with its sign bit, if it has one: all that the last coefficient of a stride needs within the window. */
struct prefix {
    int pattern, length;
    int bits, advance, bias;
};

bool build_code_table(struct code_table *table, const uint8_t counts[LONGEST_CODE + 1], const uint8_t symbols[256]) {
    memset(table, 0, sizeof *table);
    table->symbols = symbols;
    int code = 0, place = 0;
    for (int length = 1; length <= LONGEST_CODE; length++, code *= 2) {
        if (code + counts[length] > 1 << length || place + counts[length] > 256) return false;
        table->offset[length] = place - code;
        table->end[length] = code + counts[length];
        for (; code < table->end[length]; code++, place++) {
            if (length > SHORT_CODE) continue;
            for (int at = code << (SHORT_CODE - length); at < (code + 1) << (SHORT_CODE - length); at++) {
                table->short_codes[at].length = length;
                table->short_codes[at].symbol = symbols[place];
            }
        }
    }
    return true;
}

/* Those that fit the window, in the order of their codes. */
static int list_prefixes(const struct code_table *codes, struct prefix prefixes[2 * 256]) {
    int count = 0;
    for (int length = 1; length <= WINDOW; length++) {
        for (int code = 2 * codes->end[length - 1]; code < codes->end[length]; code++) {
            int symbol = codes->symbols[code + codes->offset[length]], size = symbol & 15;
            struct prefix prefix = {code, length, length + size, advance_of(symbol), -(code << size)};
            if (!prefix.advance || (size && length == WINDOW)) continue;
            if (size) {
                prefix.pattern *= 2;
                prefix.length++;
                prefixes[count] = prefix;
                prefixes[count++].bias -= (1 << size) - 1;
                prefix.pattern++;
            }
            prefixes[count++] = prefix;
        }
    }
    return count;
}

/* The strides of one coefficient, as seen through a window of `width` bits. `bits` is 0 where none fits. */
struct singles {
    uint8_t bits[1 << WINDOW], advance[1 << WINDOW];
    uint16_t bias[1 << WINDOW], scale[1 << WINDOW]; /* scale: 2^bits, modulo 2^16 */
};

static void fill_singles(const struct prefix *prefixes, int count, int width, uint8_t *bits, uint8_t *advance,
                         uint16_t *bias) {
    memset(bits, 0, 1 << width);
    memset(advance, 0, 1 << width);
    memset(bias, 0, sizeof *bias << width);
    for (const struct prefix *prefix = prefixes; prefix < prefixes + count && prefix->length <= width + 1; prefix++) {
        if (prefix->length > width) continue;
        int start = prefix->pattern << (width - prefix->length), span = 1 << (width - prefix->length);
        for (int at = start; at < start + span; at++) {
            bits[at] = prefix->bits;
            advance[at] = prefix->advance;
            bias[at] = prefix->bias;
        }
    }
}

/* Fill the entries that start with `pattern`, a whole coefficient, and have room for a second one. */
static void add_pairs(struct stride_table *restrict table, const struct prefix *first, int pattern,
                      const struct singles *restrict singles) {
    int span = 1 << (WINDOW - first->bits), start = pattern * span;
    uint8_t first_bits = first->bits, first_advance = first->advance;
    int8_t first_value = pattern + first->bias;
    for (int i = 0; i < span; i++) {
        int at = start + i, from = span + i;
        uint8_t fits = -(singles->bits[from] != 0);
        uint16_t bias = singles->bias[from] - (uint16_t)pattern * singles->scale[from];
        table->bits[at] = first_bits + singles->bits[from];
        table->advance[at] = first_advance + singles->advance[from];
        table->first_advance[at] = fits ? first_advance : 1;
        table->first_value[at] = fits & first_value;
        table->bias[at] ^= (table->bias[at] ^ bias) & (int8_t)fits;
    }
}

void build_stride_table(struct stride_table *table, const struct code_table *codes) {
    struct prefix prefixes[2 * 256];
    int count = list_prefixes(codes, prefixes);

    fill_singles(prefixes, count, WINDOW, table->bits, table->advance, table->bias);
    for (int at = 0; at < 1 << WINDOW; at++) table->first_advance[at] = table->bits[at] ? 1 : LAST_COEFFICIENT;
    memset(table->first_value, 0, sizeof table->first_value);

    struct singles singles; /* those for `width` bits start at 2^width */
    for (int width = 1; width < WINDOW; width++) {
        int start = 1 << width;
        fill_singles(prefixes, count, width, singles.bits + start, singles.advance + start, singles.bias + start);
    }
    for (int at = 2; at < 1 << WINDOW; at++) singles.scale[at] = 1u << singles.bits[at];

    for (const struct prefix *first = prefixes; first < prefixes + count; first++) {
        int unseen = first->bits - first->length; /* the value's bits after its sign */
        if (first->bits >= WINDOW || first->advance == END_OF_BLOCK || unseen >= LARGEST_FIRST_SIZE) continue;
        for (int rest = 0; rest < 1 << unseen; rest++)
            add_pairs(table, first, first->pattern << unseen | rest, &singles);
    }
}
