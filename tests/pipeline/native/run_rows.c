/* Runs a kernel without Python, for checking another architecture's pixels under an emulator.
 *
 *     run_rows SOURCE HEIGHT WIDTH CHANNELS_FIRST OPTIONS STEPS_HEX TABLE_HEX KEY PATH [KEY PATH]... > ROWS */
#include <stdio.h>
#include <string.h>

#include "checkpoints.h"
#include "row.h"

static void *from_hex(const char *text) {
    uint8_t *bytes = malloc(strlen(text) / 2);
    for (size_t i = 0; text[2 * i]; i++) sscanf(text + 2 * i, "%2hhx", &bytes[i]);
    return bytes;
}

int main(int argc, char **argv) {
    struct program program = {
        .source = atoi(argv[1]),
        .output.height = atoi(argv[2]),
        .output.width = atoi(argv[3]),
        .output.channels_first = atoi(argv[4]),
        .options = atoi(argv[5]),
        .steps = from_hex(argv[6]),
        .step_count = strlen(argv[6]) / 2 / sizeof(struct step),
        .output.table = from_hex(argv[7]),
        .output.item_size = strlen(argv[7]) / 2 / (CHANNELS * 256),
    };
    checkpoints_start(1);
    checkpoints_limit(1 << 20);
    struct workspace workspace = {0};
    size_t size = (size_t)program.output.height * program.output.width * CHANNELS * program.output.item_size;
    void *out = malloc(size);
    for (int i = 8; i + 1 < argc; i += 2) {
        if (!run_row(&program, &(struct input){.path = argv[i + 1]}, strtoull(argv[i], NULL, 10), &workspace, out))
            return 1;
        fwrite(out, 1, size, stdout);
    }
    return 0;
}
