/* Differential fuzzing: the crop-aware decoder against stock libjpeg-turbo, and vector code against portable code.
 *
 *     fuzz SEED FILES SECONDS [JPEG...]
 *
 * It stops after FILES files or SECONDS, whichever comes first, and prints its counts as JSON. Files are made up
 * coefficient by coefficient or taken from the arguments, and most are then damaged. A seed repeats its run. */
#include <time.h>

#include "checkpoints.c" /* to reach the store and damage it */
#include "jpeg.h"
#include "row.h"

enum { BOXES_PER_FILE = 4, MOST_PIXELS = 1 << 20, LARGEST_FILE = 1 << 20 };

static struct draws draws;
static struct {
    long files, boxes, crop_aware, refused, damaged_indexes, rows;
} counts;

static int below(int count) { return draw_integer(&draws, count - 1); }
static bool one_in(int count) { return !below(count); }

static void check(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "file %ld: %s\n", counts.files, what);
    exit(1);
}

/* Codes of any length up to 16 for all of `symbols`, in any order. */
static void invent_table(JHUFF_TBL *table, const uint8_t *symbols, int count) {
    memset(table->bits, 0, sizeof table->bits);
    int room = (1 << 16) - 1;
    for (int i = 0; i < count; i++) {
        int length = 1 + below(one_in(2) ? 16 : 9), place = below(i + 1);
        while ((1 << (16 - length)) + (count - i - 1) > room) length++;
        room -= 1 << (16 - length);
        table->bits[length]++;
        table->huffval[i] = table->huffval[place];
        table->huffval[place] = symbols[i];
    }
}

static void invent_tables(j_compress_ptr jpeg) {
    uint8_t dc[12], ac[162] = {0x00, 0xF0};
    for (int i = 0; i < 12; i++) dc[i] = i;
    for (int i = 0; i < 160; i++) ac[2 + i] = (i / 10) << 4 | (i % 10 + 1);
    for (int i = 0; i < 2; i++) {
        invent_table(jpeg->dc_huff_tbl_ptrs[i], dc, sizeof dc);
        invent_table(jpeg->ac_huff_tbl_ptrs[i], ac, sizeof ac);
    }
}

static void invent_block(JCOEF *block, int sparseness, int largest_size) {
    block[0] = below(1 << largest_size) - (1 << largest_size) / 2;
    for (int i = below(sparseness) + 1; i < DCTSIZE2; i += below(sparseness) + 1)
        block[i] = below(1 << (1 + below(largest_size))) * (one_in(2) ? 1 : -1);
}

static size_t invent_file(uint8_t *file) {
    static const int LUMA_SAMPLING[][2] = {{1, 1}, {1, 1}, {2, 2}, {2, 2}, {2, 1},
                                           {1, 2}, {4, 1}, {1, 4}, {4, 2}, {3, 1}};
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    unsigned long size = LARGEST_FILE;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &file, &size);
    jpeg.image_width = 1 + below(one_in(4) ? 20 : 160);
    jpeg.image_height = 1 + below(one_in(4) ? 20 : 160);
#if JPEG_LIB_VERSION >= 70
    jpeg.jpeg_width = jpeg.image_width, jpeg.jpeg_height = jpeg.image_height;
    jpeg.min_DCT_h_scaled_size = jpeg.min_DCT_v_scaled_size = DCTSIZE;
#endif
    jpeg.input_components = one_in(5) ? 1 : CHANNELS;
    jpeg.in_color_space = jpeg.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 90 + below(11), TRUE);
    const int *sampling = LUMA_SAMPLING[below(sizeof LUMA_SAMPLING / sizeof *LUMA_SAMPLING)];
    jpeg.comp_info[0].h_samp_factor = sampling[0];
    jpeg.comp_info[0].v_samp_factor = sampling[1];
    if (one_in(3)) invent_tables(&jpeg);
    jpeg.optimize_coding = one_in(3);
    if (one_in(30)) jpeg.restart_interval = 1 + below(9);
    if (one_in(30)) jpeg_simple_progression(&jpeg);

    enum { SIDE = 24 }; /* blocks: 160 pixels, rounded up to every MCU size */
    jvirt_barray_ptr arrays[CHANNELS];
    for (int i = 0; i < jpeg.num_components; i++) {
        jpeg.comp_info[i].ac_tbl_no = below(2);
        arrays[i] = jpeg.mem->request_virt_barray((j_common_ptr)&jpeg, JPOOL_IMAGE, TRUE, SIDE, SIDE, SIDE);
    }
    jpeg_write_coefficients(&jpeg, arrays);
    int sparseness = 1 << below(9), largest_size = 1 + below(10);
    for (int i = 0; i < jpeg.num_components; i++) {
        JBLOCKARRAY rows = jpeg.mem->access_virt_barray((j_common_ptr)&jpeg, arrays[i], 0, SIDE, TRUE);
        for (unsigned y = 0; y < jpeg.comp_info[i].height_in_blocks; y++)
            for (unsigned x = 0; x < jpeg.comp_info[i].width_in_blocks; x++)
                invent_block(rows[y][x], sparseness, largest_size);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return size;
}

static size_t read_file(const char *path, uint8_t *file) {
    FILE *stream = fopen(path, "rb");
    check(stream, path);
    size_t size = fread(file, 1, LARGEST_FILE, stream);
    fclose(stream);
    return size;
}

static size_t damage(uint8_t *file, size_t size) {
    for (int changes = 1 + below(3); changes && size > 8; changes--) {
        int at = below(one_in(3) ? smaller(size - 2, 700) : (int)size - 2),
            run = 1 + below(smaller(size - 2 - at, 300));
        switch (below(8)) {
        case 0: file[at] = below(256); break;
        case 1: file[at] += one_in(2) ? 1 : -1; break;
        case 2: file[at] = 0xFF, file[at + 1] = one_in(2) ? 0xD0 + below(11) : one_in(2) ? 0xFF : 0; break;
        case 3: memset(file + at, one_in(2) ? 0 : below(256), run); break;
        case 4: memmove(file + at, file + at + run, size - at - run), size -= run; break;
        case 5: size = at + 2, file[at] = 0xFF, file[at + 1] = one_in(8) ? 0 : JPEG_EOI; break;
        default: file[at] ^= 1 << below(8);
        }
    }
    return size;
}

static void damage_index(const uint8_t *file, size_t size) {
    struct index *index = *find(checkpoints_key(file, size));
    if (!index) return;
    ((uint8_t *)index->points)[below(index->count * sizeof *index->points)] ^= 1 + below(255);
    counts.damaged_indexes++;
}

static void compare_decoders(const uint8_t *bytes, size_t size, int height, int width) {
    struct box box = {.top = below(height), .left = below(width)};
    box.height = 1 + below(height - box.top);
    box.width = 1 + below(width - box.left);
    if (one_in(6)) box = (struct box){0, 0, height, width};
    enum sides sides = below(2);

    size_t box_size = (size_t)box.height * box.width * CHANNELS;
    struct buffer memory = {0};
    struct copier copies[2] = {copier_to(malloc(box_size), box.width), copier_to(malloc(box_size), box.width)};
    bool done[2];
    for (int i = 0; i < 2; i++) {
        struct jpeg_file file;
        int options = i ? CROP_AWARE | VECTORISED * below(2) : 0;
        done[i] = jpeg_file_open(&file, bytes, size) &&
                  jpeg_file_decode(&file, box, sides, options, &memory, &copies[i].sink);
        counts.crop_aware += done[i] && file.crop_aware;
        jpeg_file_close(&file);
    }
    check(done[0] == done[1], "only one decoder refused the file");
    check(!done[0] || !memcmp(copies[0].to, copies[1].to, box_size), "the decoders' pixels differ");
    counts.boxes++;
    counts.refused += !done[0];
    buffer_free(&memory), free(copies[0].to), free(copies[1].to);
}

static struct augmentation invent_augmentation(void) {
    struct augmentation augmentation = {below(WARP + 1), {1, 2, 3}, {draw_uniform(&draws, 0, 2), below(HUE)}};
    if (augmentation.operation == POSTERIZE || augmentation.operation == SOLARIZE) augmentation.values[0] = below(256);
    for (int at = 0; augmentation.operation == WARP && at < 6; at++)
        augmentation.values[at] = draw_uniform(&draws, -2, 2) * (at % 3 == 2 ? 40 : 1);
    return augmentation;
}

static void compare_rows(const uint8_t *bytes, size_t size) {
    static float table[CHANNELS * 256], out[2][64 * 64 * CHANNELS];
    for (int i = 0; i < CHANNELS * 256; i++) table[i] = (i % 256 - 99.0f) / 7;
    int height = 1 + below(64), width = 1 + below(64);
    struct step steps[] = {
        {1, PAD, 0, 0, below(4), {below(30), below(30), below(30), below(30), 1, 2, 3}},
        {2, FLIP_ROWS, 0, 0, 0, {0.5}},
        {3, RESIZED_CROP, height + below(9), width + below(9), 3, {0.01, 1.2, 0.3, 3, below(PILLOW_CUBIC_ACROSS_FIRST + 1)}},
        {4, FLIP_COLUMNS, 0, 0, 0, {0.5}},
        {5, RANDOM_CROP, height, width, 0, {0}},
        {6, COLOR, 0, 0, 16, {0, 2, 0, 2, 0, 2, -0.5, 0.5}},
    };
    int skipped = 2 * below(2), count = 6 - skipped;
    if (one_in(8)) steps[2] = (struct step){3, RANDOM_CROP, height, width, 0, {0}}; /* so that nothing is resized */
    struct formula formula = {1, 0, 99, 7};
    struct output output = {height, width, below(2), sizeof *table, table, {formula, formula, formula}};
    struct program program = {skipped ? BOX_OF_FILE : WHOLE_FILE, steps + skipped, count, output, 0};
    struct augmentation augmentations[] = {invent_augmentation(), invent_augmentation()};
    struct input input = {.bytes = bytes, .size = size, .augmentations = augmentations, .augmentation_count = below(3)};
    struct workspace workspace = {0};
    uint64_t key = draw_bits(&draws);
    bool done = run_row(&program, &input, &key, &workspace, out[0]);
    program.options = CROP_AWARE | VECTORISED;
    check(done == run_row(&program, &input, &key, &workspace, out[1]), "only one path left the row undone");
    check(!done || !memcmp(out[0], out[1], height * width * CHANNELS * sizeof *table),
          "vector and portable pixels differ");
    counts.rows += done;
    for (int i = 0; i < BUFFERS; i++) buffer_free(&workspace.buffers[i]);
}

static void try_file(const uint8_t *original, size_t size) {
    uint8_t *bytes = memcpy(malloc(size), original, size); /* with exact bounds */
    struct jpeg_file file;
    bool opened = jpeg_file_open(&file, bytes, size);
    jpeg_file_close(&file);
    if (opened && file.height * file.width <= MOST_PIXELS) {
        for (int i = 0; i < BOXES_PER_FILE; i++) {
            if (one_in(5)) damage_index(bytes, size);
            compare_decoders(bytes, size, file.height, file.width);
        }
        if (one_in(4)) compare_rows(bytes, size);
    }
    counts.files++;
    free(bytes);
}

int main(int argc, char **argv) {
    static uint8_t file[LARGEST_FILE];
    check(argc >= 4, "usage: fuzz SEED FILES SECONDS [JPEG...]");
    draws = draws_for(atol(argv[1]), 0);
    checkpoints_start(draw_bits(&draws));
    checkpoints_limit(1 << 20);
    for (time_t end = time(NULL) + atol(argv[3]); counts.files < atol(argv[2]) && time(NULL) < end;) {
        size_t size = argc > 4 && one_in(30) ? read_file(argv[4 + below(argc - 4)], file) : invent_file(file);
        try_file(file, size); /* whole first, which leaves an index that is stale for its damaged copies */
        for (int copies = 0; copies < 2; copies++) try_file(file, size = damage(file, size));
    }
    printf("{\"files\": %ld, \"boxes\": %ld, \"crop_aware\": %ld, \"refused\": %ld, \"damaged_indexes\": %ld, "
           "\"rows\": %ld, \"cpu_seconds\": %.1f}\n", counts.files, counts.boxes, counts.crop_aware, counts.refused,
           counts.damaged_indexes, counts.rows, (double)clock() / CLOCKS_PER_SEC);
    return 0;
}
