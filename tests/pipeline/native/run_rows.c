/* Runs a kernel without Python, for checking another architecture's pixels under an emulator. Arrays are in hex.
 *
 *     run_rows SOURCE STEPS TABLE FORMULAS CHANNELS_FIRST OPTIONS HEIGHT WIDTH [KEY AUGMENTATIONS PATH]... > ROWS */
#include <stdio.h>
#include <string.h>

#include "checkpoints.h"
#include "row.h"

static size_t size_of(const char *hex) { return strlen(hex) / 2; }

static void *from_hex(const char *hex) {
    uint8_t *bytes = malloc(size_of(hex));
    for (size_t i = 0; hex[2 * i]; i++) bytes[i] = strtol((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

int main(int argc, char **argv) {
    struct program program = {
        .source = atoi(argv[1]),
        .steps = from_hex(argv[2]),
        .step_count = size_of(argv[2]) / sizeof(struct step),
        .output.table = from_hex(argv[3]),
        .output.item_size = size_of(argv[3]) / (CHANNELS * 256),
        .output.channels_first = atoi(argv[5]),
        .options = atoi(argv[6]),
        .output.height = atoi(argv[7]),
        .output.width = atoi(argv[8]),
    };
    memcpy(program.output.formulas, from_hex(argv[4]), sizeof program.output.formulas);
    checkpoints_start(1);
    checkpoints_limit(1 << 20);
    struct workspace workspace = {0};
    size_t size = (size_t)program.output.height * program.output.width * CHANNELS * program.output.item_size;
    void *out = malloc(size);
    for (int i = 9; i + 2 < argc; i += 3) {
        uint64_t key = strtoull(argv[i], NULL, 10);
        struct input input = {
            .path = argv[i + 2],
            .augmentations = from_hex(argv[i + 1]),
            .augmentation_count = size_of(argv[i + 1]) / sizeof(struct augmentation),
        };
        if (!run_row(&program, &input, &key, &workspace, out)) return 1;
        fwrite(out, 1, size, stdout);
    }
    return 0;
}
