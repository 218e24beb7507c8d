/* Runs the loops that have vector code of their own without Python, whose glue the linker drops.
 *
 *     run_loops warp WIDTH HEIGHT BACK... [cubic] < PIXELS WEIGHTS > PIXELS
 *     run_loops planes WIDTH HEIGHT DIVIDING ONE OTHER < PIXELS > FLOATS */
#include "../loops/warps.c"

#define STRIP PLANES_STRIP /* both files have one */
#include "../loops/planes.c"

int loop_options = VECTORISED;

static void *read_input(size_t size) {
    void *bytes = malloc(size);
    if (fread(bytes, 1, size, stdin) != size) exit(1);
    return bytes;
}

int main(int argc, char **argv) {
    int width = atoi(argv[2]), height = atoi(argv[3]), count = width * height * CHANNELS;
    const uint8_t *pixels = read_input(count);
    if (!use_vectors(loop_options)) return 2;
    if (!strcmp(argv[1], "warp")) {
        struct warp job = {pixels, width, height, .fill = {1, 2, 3}, malloc(count), width, height};
        for (int at = 0; at < 6; at++) job.back[at / 3][at % 3] = atof(argv[4 + at]);
        if (argc > 10) job.cubic_weights = read_input(STEPS * STEPS * sizeof *job.cubic_weights);
        draw_all(&job);
        fwrite(job.out, 1, count, stdout);
    } else {
        const float terms[1][2] = {{atof(argv[5]), atof(argv[6])}};
        struct planes job = {pixels, terms, true, atoi(argv[4]), count, count, 1, malloc(count * sizeof(float))};
        map_all_vectors(&job);
        fwrite(job.out, sizeof(float), count, stdout);
    }
    return 0;
}
