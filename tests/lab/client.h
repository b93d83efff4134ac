// What the clients of any API share.
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// A driver's exit handlers may wait for work that will never finish.
#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), fflush(NULL), _exit(1))

static inline void *read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END))
        FAIL("cannot read %s", path);
    *bytes = ftell(file);
    rewind(file);
    void *contents = malloc(*bytes);
    if (!contents || fread(contents, 1, *bytes, file) != *bytes)
        FAIL("cannot read %s", path);
    fclose(file);
    return contents;
}
