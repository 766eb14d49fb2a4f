/* Just enough of bzip2 to read a file, so that the example needs no library on any platform. */
#ifndef BZIP2_H
#define BZIP2_H

#include <stddef.h>

/* The bytes that `packed` stands for and then a zero, to be freed. NULL if it is truncated or damaged. */
char *bzip2_unpack(const unsigned char *packed, size_t size, size_t *unpacked_size);

#endif
