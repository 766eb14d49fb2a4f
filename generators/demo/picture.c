#include "picture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SIDE = 16384, MAX_STORED_BLOCK = 65535, ADLER_MODULUS = 65521 };

static uint8_t *sample(const picture_t *picture, int32_t x, int32_t y, int channel) {
    return picture->pixels + ((size_t)channel * picture->height + y) * picture->width + x;
}

picture_t picture_allocate(int32_t width, int32_t height) {
    picture_t picture = {width, height, NULL};
    if (width > 0 && width <= MAX_SIDE && height > 0 && height <= MAX_SIDE) {
        picture.pixels = calloc((size_t)width * height, 3);
    }
    return picture;
}

void picture_free(picture_t picture) {
    free(picture.pixels);
}

picture_t picture_read_ppm(const char *path) {
    picture_t picture = {0, 0, NULL};
    FILE *file = fopen(path, "rb");
    if (!file) {
        return picture;
    }
    int width, height, white;
    if (fscanf(file, "P6 %6d %6d %6d", &width, &height, &white) == 3 && white == 255 && fgetc(file) != EOF) {
        picture = picture_allocate(width, height);
    }
    for (int32_t index = 0; picture.pixels && index < 3 * picture.width * picture.height; index++) {
        *sample(&picture, index / 3 % width, index / 3 / width, index % 3) = (uint8_t)fgetc(file);
    }
    if (feof(file) || ferror(file)) {
        picture_free(picture);
        picture.pixels = NULL;
    }
    fclose(file);
    return picture;
}

/* A PNG is a series of chunks, each with a CRC. The pixels in it are a zlib stream, with a checksum of its own. */
typedef struct {
    FILE *file;
    uint32_t crc;
    uint32_t adler_low, adler_high;
    uint32_t stream_left, block_left;
} png_writer_t;

static void put_byte(png_writer_t *png, uint32_t value) {
    fputc((int)(value & 0xff), png->file);
    png->crc ^= value & 0xff;
    for (int bit = 0; bit < 8; bit++) {
        png->crc = (png->crc >> 1) ^ (png->crc & 1 ? 0xedb88320u : 0);
    }
}

static void put_bytes(png_writer_t *png, const char *bytes, size_t count) {
    for (size_t index = 0; index < count; index++) {
        put_byte(png, (uint8_t)bytes[index]);
    }
}

static void put_big_endian(png_writer_t *png, uint32_t value) {
    for (int shift = 24; shift >= 0; shift -= 8) {
        put_byte(png, value >> shift);
    }
}

static void begin_chunk(png_writer_t *png, const char *name, uint32_t length) {
    put_big_endian(png, length);
    png->crc = 0xffffffffu;
    put_bytes(png, name, strlen(name));
}

static void end_chunk(png_writer_t *png) {
    put_big_endian(png, ~png->crc);
}

static void put_stream_byte(png_writer_t *png, uint8_t value) {
    if (png->block_left == 0) {
        bool is_last = png->stream_left <= MAX_STORED_BLOCK;
        png->block_left = is_last ? png->stream_left : MAX_STORED_BLOCK;
        put_byte(png, is_last);
        put_byte(png, png->block_left);
        put_byte(png, png->block_left >> 8);
        put_byte(png, ~png->block_left);
        put_byte(png, ~png->block_left >> 8);
    }
    put_byte(png, value);
    png->block_left--;
    png->stream_left--;
    png->adler_low = (png->adler_low + value) % ADLER_MODULUS;
    png->adler_high = (png->adler_high + png->adler_low) % ADLER_MODULUS;
}

bool picture_write_png(const char *path, const picture_t *panels, int count) {
    const int32_t width = panels->width * count, height = panels->height;
    const uint64_t stream_bytes = (1 + 3 * (uint64_t)width) * (uint64_t)height;
    const uint64_t blocks = (stream_bytes + MAX_STORED_BLOCK - 1) / MAX_STORED_BLOCK;
    const uint64_t chunk_bytes = 2 + 5 * blocks + stream_bytes + 4;
    png_writer_t png = {chunk_bytes <= INT32_MAX ? fopen(path, "wb") : NULL, 0, 1, 0, (uint32_t)stream_bytes, 0};
    if (!png.file) {
        return false;
    }
    put_bytes(&png, "\x89PNG\r\n\x1a\n", 8);

    begin_chunk(&png, "IHDR", 13);
    put_big_endian(&png, (uint32_t)width);
    put_big_endian(&png, (uint32_t)height);
    put_bytes(&png, "\x08\x02\0\0\0", 5); /* 8 bits, RGB, not interlaced */
    end_chunk(&png);

    begin_chunk(&png, "IDAT", (uint32_t)chunk_bytes);
    put_bytes(&png, "\x78\x01", 2);
    for (int32_t y = 0; y < height; y++) {
        put_stream_byte(&png, 0); /* This row is not filtered. */
        for (int32_t index = 0; index < 3 * width; index++) {
            int32_t x = index / 3;
            put_stream_byte(&png, *sample(&panels[x / panels->width], x % panels->width, y, index % 3));
        }
    }
    put_big_endian(&png, png.adler_high << 16 | png.adler_low);
    end_chunk(&png);

    begin_chunk(&png, "IEND", 0);
    end_chunk(&png);
    bool failed = ferror(png.file);
    return fclose(png.file) == 0 && !failed;
}
