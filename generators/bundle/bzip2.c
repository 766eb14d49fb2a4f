/* A block was made by shortening runs, sorting its rotations, moving each byte to the front, counting zeros, and coding
 * the result with Huffman tables. This undoes them from the last to the first. */

#include "bzip2.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 900000, TABLES = 6, SYMBOLS = 258, LONGEST_CODE = 20, SYMBOLS_A_GROUP = 50, GROUPS = 1 << 15 };

typedef struct {
    uint16_t counts[LONGEST_CODE + 1]; /* of the codes of each length */
    uint16_t symbols[SYMBOLS];         /* in the order of their codes */
} table_t;

typedef struct {
    const unsigned char *packed;
    uint64_t position, end; /* in bits; past the end, it reads zeros */
    char *output;
    size_t size, capacity;
    table_t tables[TABLES];
    uint8_t choices[GROUPS];
    uint8_t last_column[BLOCK_BYTES];
    uint32_t next[BLOCK_BYTES];
} decoder_t;

static uint32_t bits(decoder_t *d, int count) {
    uint32_t value = 0;
    for (; count > 0; count--, d->position++) {
        value = value << 1 | (d->position < d->end && (d->packed[d->position / 8] >> (7 - d->position % 8) & 1));
    }
    return value;
}

static uint8_t move_to_front(uint8_t *list, uint32_t place) {
    const uint8_t value = list[place];
    memmove(list + 1, list, place);
    return list[0] = value;
}

static int read_table(decoder_t *d, table_t *table, uint32_t symbol_count) {
    uint32_t lengths[SYMBOLS], length = bits(d, 5), filled = 0;
    for (uint32_t symbol = 0; symbol < symbol_count; symbol++) {
        while (length >= 1 && length <= LONGEST_CODE && bits(d, 1)) length = bits(d, 1) ? length - 1 : length + 1;
        if (length < 1 || length > LONGEST_CODE) return 0;
        lengths[symbol] = length;
    }
    for (length = 1; length <= LONGEST_CODE; length++) {
        table->counts[length] = 0;
        for (uint16_t symbol = 0; symbol < symbol_count; symbol++) {
            if (lengths[symbol] == length) table->symbols[filled++] = symbol, table->counts[length]++;
        }
    }
    return 1;
}

/* Or -1, for bits that are no code. */
static int read_symbol(decoder_t *d, const table_t *table) {
    for (uint32_t length = 1, rank = 0, before = 0; length <= LONGEST_CODE; length++) {
        rank = 2 * rank + bits(d, 1);
        if (rank < table->counts[length]) return table->symbols[before + rank];
        rank -= table->counts[length];
        before += table->counts[length];
    }
    return -1;
}

/* Returns its length, or 0. */
static uint32_t read_last_column(decoder_t *d) {
    uint8_t bytes[256], recent_tables[TABLES] = {0, 1, 2, 3, 4, 5};
    uint32_t byte_count = 0, size = 0;
    const uint32_t ranges = bits(d, 16);
    for (uint32_t byte = 0; byte < 256; byte++) {
        if (ranges >> (15 - byte / 16) & 1 && bits(d, 1)) bytes[byte_count++] = (uint8_t)byte;
    }
    const uint32_t table_count = bits(d, 3), group_count = bits(d, 15);
    if (!byte_count || !table_count || table_count > TABLES) return 0;
    for (uint32_t group = 0; group < group_count; group++) {
        uint32_t place = 0;
        while (place < table_count && bits(d, 1)) place++;
        if (place == table_count) return 0;
        d->choices[group] = move_to_front(recent_tables, place);
    }
    for (uint32_t table = 0; table < table_count; table++) {
        if (!read_table(d, &d->tables[table], byte_count + 2)) return 0;
    }
    for (uint32_t read = 0, digit = 1; read < group_count * SYMBOLS_A_GROUP; read++) {
        const int symbol = read_symbol(d, &d->tables[d->choices[read / SYMBOLS_A_GROUP]]);
        if (symbol < 0 || symbol == (int)byte_count + 1) return symbol < 0 ? 0 : size;
        /* Symbols 0 and 1 are the digits 1 and 2 of the length of a run, least first. */
        const uint32_t repeats = symbol < 2 ? digit << symbol : 1;
        if (repeats > BLOCK_BYTES - size) return 0;
        memset(d->last_column + size, move_to_front(bytes, symbol < 2 ? 0 : (uint32_t)symbol - 1), repeats);
        size += repeats;
        digit = symbol < 2 ? 2 * digit : 1;
    }
    return 0;
}

static int append(decoder_t *d, uint8_t byte, uint32_t count, uint32_t *checksum) {
    if (d->capacity - d->size <= count) {
        char *larger = d->capacity < SIZE_MAX / 4 ? realloc(d->output, d->capacity = 2 * d->capacity + 4096) : NULL;
        if (!larger) return 0;
        d->output = larger;
    }
    for (; count > 0; count--) {
        d->output[d->size++] = (char)byte;
        *checksum ^= (uint32_t)byte << 24;
        for (int bit = 0; bit < 8; bit++) *checksum = *checksum << 1 ^ (*checksum >> 31) * 0x04c11db7u;
    }
    return 1;
}

static int read_block(decoder_t *d, uint32_t expected_checksum) {
    const uint32_t is_randomized = bits(d, 1);
    uint32_t row = bits(d, 24), starts[257] = {0}, checksum = UINT32_MAX;
    const uint32_t size = read_last_column(d);
    if (is_randomized || row >= size) return 0;
    for (uint32_t i = 0; i < size; i++) starts[d->last_column[i] + 1]++;
    for (int byte = 0; byte < 256; byte++) starts[byte + 1] += starts[byte];
    for (uint32_t i = 0; i < size; i++) d->next[starts[d->last_column[i]]++] = i;
    uint8_t previous = 0;
    for (uint32_t i = 0, run = 0; i < size; i++) {
        const uint8_t byte = d->last_column[row = d->next[row]];
        /* After four equal bytes comes the number of further ones. */
        if (!append(d, run == 4 ? previous : byte, run == 4 ? byte : 1, &checksum)) return 0;
        run = run == 4 ? 0 : byte == previous ? run + 1 : 1;
        previous = byte;
    }
    return ~checksum == expected_checksum;
}

static int read_stream(decoder_t *d) {
    if (bits(d, 32) >> 8 != ('B' << 16 | 'Z' << 8 | 'h')) return 0;
    for (uint32_t combined = 0;;) {
        const uint32_t high = bits(d, 24), low = bits(d, 24), checksum = bits(d, 32);
        if (high == 0x177245 && low == 0x385090) return checksum == combined && d->position <= d->end;
        if (high != 0x314159 || low != 0x265359 || !read_block(d, checksum)) return 0;
        combined = (combined << 1 | combined >> 31) ^ checksum;
    }
}

char *bzip2_unpack(const unsigned char *packed, size_t size, size_t *unpacked_size) {
    decoder_t *d = calloc(1, sizeof *d);
    if (!d) return NULL;
    d->packed = packed;
    d->end = (uint64_t)size * 8;
    int is_sound = 1;
    for (; is_sound && d->position < d->end; d->position = (d->position + 7) / 8 * 8) is_sound = read_stream(d);
    uint32_t unused = 0;
    *unpacked_size = d->size;
    is_sound = is_sound && append(d, 0, 1, &unused);
    char *output = d->output;
    free(d);
    if (!is_sound) free(output);
    return is_sound ? output : NULL;
}
