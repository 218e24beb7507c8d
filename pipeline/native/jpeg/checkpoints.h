/* The process's memory of where the MCUs of each file start, so that later epochs can jump to a box. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* All that decoding needs to start at an MCU. */
struct __attribute__((packed)) checkpoint {
    uint32_t position; /* in bits, without the stuffing */
    int16_t predictors[3];
};

/* Once, before all else, with a random seed. */
void checkpoints_start(uint64_t seed);

/* An index is found by a hash of the file's whole content, never by its name, so it cannot be stale. */
uint64_t checkpoints_key(const uint8_t *file, size_t size);

/* Copy out a file's checkpoints, and return their number: 0 if there are none or their checksum fails. */
int checkpoints_load(uint64_t key, struct checkpoint *points, int capacity);

/* Keep them, if the budget allows. Nothing is evicted: every epoch reads each file once, so that would gain nothing. */
void checkpoints_save(uint64_t key, const struct checkpoint *points, int count);

/* From now on use at most `budget` bytes, forgetting what is over. */
void checkpoints_limit(size_t budget);

size_t checkpoints_bytes(void);
