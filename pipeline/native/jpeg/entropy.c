#include "entropy.h"

#include "blocks.h"
#include "checkpoints.h"

enum {
    OLDEST_KNOWN_LIBRARY = 2000000,
    FIRST_UNKNOWN_LIBRARY = 3003000,
    LARGEST_SCAN = 1 << 28,    /* bytes, so that a position in bits fits a checkpoint */
    CHECKPOINT_SPACING = 1024, /* bytes of the scan, on average */
    PADDING = D_MAX_BLOCKS_IN_MCU * LARGEST_BLOCK_BYTES + 2 * sizeof(uint64_t),
    MARKER = 0xFF,
};

/* The start of the library's private `jpeg_entropy_decoder`, the same in all known versions. It is spelt out here
 * because only some distributions ship jpegint.h. */
struct library_entropy_decoder {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
};

struct entropy {
    struct reader reader;
    int16_t predictors[CHANNELS];
    int mcu; /* the one that the reader is at */

    const uint8_t *scan;
    uint32_t scan_bits;
    int block_count;
    struct block_tables blocks[D_MAX_BLOCKS_IN_MCU];

    unsigned row, column; /* of the MCU that the library asks for next */
    unsigned first_column, last_column;
    unsigned rows_per_band; /* of MCUs in one of the library's iMCU rows */

    uint64_t key;
    struct checkpoint *points; /* number i is at MCU i * interval */
    int interval, known, loaded;

    struct code_table dc[NUM_HUFF_TBLS], ac[NUM_HUFF_TBLS];
    struct stride_table strides[NUM_HUFF_TBLS];
};

/* Decode the MCU that the reader is at into `blocks`, or skip it. False if it is odd or runs past the scan's end. */
INLINE bool walk_mcu(struct entropy *self, struct reader *reader, JBLOCKROW *blocks, bool store) {
    if (RARELY(self->mcu == self->known * self->interval)) {
        struct checkpoint *point = &self->points[self->known++];
        point->position = position_of(reader, self->scan);
        memcpy(point->predictors, self->predictors, sizeof self->predictors);
    }
    for (int i = 0; i < self->block_count; i++) {
        const struct block_tables *tables = &self->blocks[i];
        int16_t *block = store ? blocks[i][0] : NULL;
        if (!walk_block(reader, tables, &self->predictors[tables->component], block, store)) return false;
    }
    self->mcu++;
    return position_of(reader, self->scan) <= self->scan_bits;
}

/* Move on to MCU `target`: jump to the last checkpoint before it, and skip the rest of the way. */
INLINE bool seek(struct entropy *self, int target) {
    int nearest = smaller(target / self->interval, self->known - 1);
    if (nearest * self->interval > self->mcu) {
        const struct checkpoint *point = &self->points[nearest];
        if (point->position > self->scan_bits) return false;
        self->reader = reader_at(self->scan, point->position);
        memcpy(self->predictors, point->predictors, sizeof self->predictors);
        self->mcu = nearest * self->interval;
    }
    struct reader reader = self->reader; /* a local copy stays in registers */
    while (self->mcu < target)
        if (!walk_mcu(self, &reader, NULL, false)) return false;
    self->reader = reader;
    return true;
}

INLINE bool decode(struct entropy *self, JBLOCKROW *blocks) {
    struct reader reader = self->reader;
    bool regular = walk_mcu(self, &reader, blocks, true);
    self->reader = reader;
    return regular;
}

typedef bool seeker(struct entropy *, int);
typedef bool decoder(struct entropy *, JBLOCKROW *);

/* The library asks for every MCU in turn, with no blocks for the rows above the box. Only those inside cost work. */
INLINE boolean answer(j_decompress_ptr jpeg, JBLOCKROW *blocks, seeker *seek, decoder *decode) {
    struct entropy *self = jpeg->client_data;
    unsigned row = self->row, column = self->column++;
    if (self->column == jpeg->MCUs_per_row) {
        self->column = 0;
        self->row++;
    }
    if (!blocks || column < self->first_column || column > self->last_column) return TRUE;

    bool regular = true;
    if (column == self->first_column) {
        bool in_step = row < jpeg->MCU_rows_in_scan && row / self->rows_per_band == jpeg->input_iMCU_row;
        regular = in_step && seek(self, row * jpeg->MCUs_per_row + column);
    }
    if (!regular || !decode(self, blocks)) jpeg->err->error_exit((j_common_ptr)jpeg);
    return TRUE;
}

/* Each loop is a function of its own, to have all the registers. */
#define APART static __attribute__((noinline))
APART bool seek_portable(struct entropy *self, int target) { return seek(self, target); }
APART bool decode_portable(struct entropy *self, JBLOCKROW *blocks) { return decode(self, blocks); }
APART VECTORS bool seek_vectors(struct entropy *self, int target) { return seek(self, target); }
APART VECTORS bool decode_vectors(struct entropy *self, JBLOCKROW *blocks) { return decode(self, blocks); }

static boolean answer_portable(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    return answer(jpeg, blocks, seek_portable, decode_portable);
}

static boolean answer_vectors(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    return answer(jpeg, blocks, seek_vectors, decode_vectors);
}

static bool is_ours(j_decompress_ptr jpeg) {
    bool known_library =
        LIBJPEG_TURBO_VERSION_NUMBER >= OLDEST_KNOWN_LIBRARY && LIBJPEG_TURBO_VERSION_NUMBER < FIRST_UNKNOWN_LIBRARY;
    bool baseline = !jpeg->progressive_mode && !jpeg->arith_code && jpeg->data_precision == 8 && jpeg->Ss == 0 &&
                    jpeg->Se == LAST_COEFFICIENT && jpeg->Ah == 0 && jpeg->Al == 0;
    return known_library && baseline && !jpeg_has_multiple_scans(jpeg) && !jpeg->restart_interval &&
           jpeg->comps_in_scan <= CHANNELS && jpeg->src->bytes_in_buffer <= LARGEST_SCAN;
}

/* Copy the scan without the zero that follows each 0xFF. NULL unless it ends at the image's end marker. */
static uint8_t *unstuff(const uint8_t *from, const uint8_t *end, uint8_t *to) {
    for (const uint8_t *marker; (marker = memchr(from, MARKER, end - from)) && marker + 1 < end; from = marker + 2) {
        memcpy(to, from, marker - from);
        to += marker - from;
        if (marker[1] != 0) return marker[1] == JPEG_EOI ? to : NULL;
        *to++ = MARKER;
    }
    return NULL;
}

static bool build_codes(struct code_table *table, const JHUFF_TBL *source) {
    return source && build_code_table(table, source->bits, source->huffval);
}

static bool build_tables(struct entropy *self, j_decompress_ptr jpeg) {
    bool has_dc[NUM_HUFF_TBLS] = {false}, has_ac[NUM_HUFF_TBLS] = {false};
    self->block_count = jpeg->blocks_in_MCU;
    for (int i = 0; i < self->block_count; i++) {
        int component = jpeg->MCU_membership[i];
        unsigned dc = jpeg->cur_comp_info[component]->dc_tbl_no, ac = jpeg->cur_comp_info[component]->ac_tbl_no;
        if (dc >= NUM_HUFF_TBLS || ac >= NUM_HUFF_TBLS) return false;
        if (!has_dc[dc] && !build_codes(&self->dc[dc], jpeg->dc_huff_tbl_ptrs[dc])) return false;
        if (!has_ac[ac]) {
            if (!build_codes(&self->ac[ac], jpeg->ac_huff_tbl_ptrs[ac])) return false;
            build_stride_table(&self->strides[ac], &self->ac[ac]);
        }
        has_dc[dc] = has_ac[ac] = true;
        self->blocks[i] = (struct block_tables){&self->dc[dc], &self->ac[ac], &self->strides[ac], component};
    }
    return true;
}

struct entropy *entropy_install(j_decompress_ptr jpeg, const uint8_t *file, size_t size, int left, int width,
                                struct buffer *memory, int options) {
    if (!is_ours(jpeg)) return NULL;
    const uint8_t *stuffed = jpeg->src->next_input_byte;
    size_t stuffed_size = jpeg->src->bytes_in_buffer;
    int mcus = jpeg->MCUs_per_row * jpeg->MCU_rows_in_scan;
    int interval = mcus / (int)(stuffed_size / CHECKPOINT_SPACING + 1) + 1, capacity = mcus / interval + 1;

    size_t points_size = capacity * sizeof(struct checkpoint);
    struct entropy *self = buffer_reserve(memory, sizeof *self + points_size + stuffed_size + PADDING);
    if (!self) return NULL;
    memset(self, 0, offsetof(struct entropy, dc));
    self->points = (struct checkpoint *)(self + 1);
    uint8_t *scan = (uint8_t *)(self->points + capacity), *end = unstuff(stuffed, stuffed + stuffed_size, scan);
    if (!end || !build_tables(self, jpeg)) return NULL;
    memset(end, 0, PADDING);
    self->scan = scan;
    self->scan_bits = (end - scan) * 8;
    self->reader = reader_at(scan, 0);

    bool interleaved = jpeg->comps_in_scan > 1;
    int mcu_width = DCTSIZE * (interleaved ? jpeg->max_h_samp_factor : 1);
    self->first_column = left / mcu_width;
    self->last_column = (left + width - 1) / mcu_width;
    self->rows_per_band = interleaved ? 1 : jpeg->max_v_samp_factor;

    self->key = checkpoints_key(file, size);
    self->interval = interval;
    self->known = self->loaded = checkpoints_load(self->key, self->points, capacity);

    jpeg->client_data = self;
    ((struct library_entropy_decoder *)jpeg->entropy)->decode_mcu = use_vectors(options) ? answer_vectors : answer_portable;
    return self;
}

void entropy_finish(const struct entropy *self) {
    if (self->known > larger(self->loaded, 1)) checkpoints_save(self->key, self->points, self->known);
}
