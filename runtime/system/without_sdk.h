/* The part of the C library that the runtime uses, on 64-bit Android and iOS.
 *
 * Their headers come only with the NDK and Xcode. These declarations let an archive be built without either; types
 * whose layout is the system's own are given more room than they need.
 */
#ifndef FL_SYSTEM_WITHOUT_SDK_H
#define FL_SYSTEM_WITHOUT_SDK_H

#if !defined(__LP64__) || !(defined(__ANDROID__) || defined(__APPLE__))
#error "The C compiler cannot find <stdio.h> for this platform. Give its toolchain file a sysroot."
#endif

typedef struct __sFILE FILE;
typedef struct { uint64_t opaque[16]; } pthread_attr_t, pthread_mutex_t, pthread_cond_t;
typedef uintptr_t pthread_t;
struct timespec {
    long tv_sec, tv_nsec;
};

#define PROT_READ 1
#define PROT_WRITE 2
#define MAP_PRIVATE 2
#define MAP_FAILED ((void *)-1)
#define RTLD_NOW 2

#ifdef __APPLE__
#define MAP_ANON 0x1000
#define CLOCK_MONOTONIC 6
#define stdout __stdoutp
#define stderr __stderrp
int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);
#else
#define MAP_ANON 0x20
#define CLOCK_MONOTONIC 1
#define AT_HWCAP 16
#define AT_HWCAP2 26
unsigned long getauxval(unsigned long type);
int getpid(void);
int sched_getaffinity(int process, size_t bytes, void *mask);
#endif

extern FILE *stdout, *stderr;
int fflush(FILE *file);
int fprintf(FILE *file, const char *format, ...);
int fputs(const char *text, FILE *file);
int vsnprintf(char *text, size_t capacity, const char *format, va_list values);

int atexit(void (*function)(void));
void *calloc(size_t count, size_t bytes);
void free(void *memory);
char *getenv(const char *name);
void *malloc(size_t bytes);
void *realloc(void *memory, size_t bytes);
long strtol(const char *text, char **end, int base);

int memcmp(const void *left, const void *right, size_t bytes);
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int byte, size_t bytes);
int strcmp(const char *left, const char *right);
size_t strcspn(const char *text, const char *stops);
size_t strlen(const char *text);
int strncmp(const char *left, const char *right, size_t bytes);

int clock_gettime(int clock, struct timespec *time);
void *dlopen(const char *name, int flags);
void *dlsym(void *library, const char *name);
void *mmap(void *address, size_t bytes, int protection, int flags, int file, long offset);
int munmap(void *address, size_t bytes);
int sched_yield(void);
int usleep(unsigned microseconds);

int pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
int pthread_attr_destroy(pthread_attr_t *attributes);
int pthread_attr_init(pthread_attr_t *attributes);
int pthread_attr_setstacksize(pthread_attr_t *attributes, size_t bytes);
int pthread_cond_broadcast(pthread_cond_t *condition);
int pthread_cond_init(pthread_cond_t *condition, const void *attributes);
int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex);
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *data);
int pthread_join(pthread_t thread, void **result);
int pthread_mutex_init(pthread_mutex_t *mutex, const void *attributes);
int pthread_mutex_lock(pthread_mutex_t *mutex);
int pthread_mutex_unlock(pthread_mutex_t *mutex);

#endif
