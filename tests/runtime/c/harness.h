/* A test program runs the one case that its argument names. pytest finds the cases by looking for TEST(name). */
#ifndef HARNESS_H
#define HARNESS_H

#define _GNU_SOURCE 1
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "forgeline_internal.h"

void register_test(const char *name, void (*body)(void));
void fail_test(const char *file, int line, const char *condition);

#define TEST(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void register_##name(void) {                                                   \
        register_test(#name, name);                                                                                    \
    }                                                                                                                  \
    static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, #condition))
#define CHECK_ERROR(call, code, words) (CHECK((call) == (code)), CHECK(strstr(fl_last_error(), words)))

/* What the error and print handlers have been given. */
extern int errors_reported;
extern pthread_t reporting_thread;
extern char printed[8192];

extern const fl_metadata_t SOME_FUNCTION;

/* Seeded, and the same on every platform. Both ends are included. */
int random_between(int low, int high);
void run_on_threads(int count, void *(*body)(void *));

#endif
