/* Stacks that take turns on one thread. A GPU thread that waits for others is parked on its own. */

/* A GPU gives a thread up to 512 KiB. Only the pages that are used take memory. */
enum { FIBER_STACK_BYTES = 640 << 10 };

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define IS_SANITIZED 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED 1
#endif

#if defined(_WIN32) || defined(__wasm__)
#error "The emulated CUDA device needs Linux or macOS."
#elif (defined(__x86_64__) || defined(__aarch64__)) && !defined(IS_SANITIZED)

/* swapcontext makes a system call, which would take most of the time of a kernel. This saves what a C function must
 * preserve on the old stack, and restores it from the new one. */

typedef struct {
    void *stack_pointer;
} fiber_t;

__attribute__((visibility("hidden"))) void fiber_switch(fiber_t *from, fiber_t *to) __asm__("fl_emulated_switch");

#ifdef __APPLE__
#define SWITCH_BEGIN ".text\n.p2align 4\n.private_extern fl_emulated_switch\nfl_emulated_switch:\n"
#define SWITCH_END ""
#else
#define SWITCH_BEGIN                                                                                                   \
    ".pushsection .text\n.p2align 4\n.weak fl_emulated_switch\n.hidden fl_emulated_switch\nfl_emulated_switch:\n"
#define SWITCH_END ".popsection\n"
#endif

#ifdef __x86_64__
enum { FRAME_WORDS = 8, RETURN_WORD = 6 };
__asm__(SWITCH_BEGIN "push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
                     "mov %rsp, (%rdi)\n mov (%rsi), %rsp\n"
                     "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n"
                     "ret\n" SWITCH_END);
#else
enum { FRAME_WORDS = 20, RETURN_WORD = 11 };
__asm__(SWITCH_BEGIN
        "sub sp, sp, #160\n"
        "stp x19, x20, [sp]\n stp x21, x22, [sp, #16]\n stp x23, x24, [sp, #32]\n stp x25, x26, [sp, #48]\n"
        "stp x27, x28, [sp, #64]\n stp x29, x30, [sp, #80]\n"
        "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
        "mov x2, sp\n str x2, [x0]\n ldr x2, [x1]\n mov sp, x2\n"
        "ldp x19, x20, [sp]\n ldp x21, x22, [sp, #16]\n ldp x23, x24, [sp, #32]\n ldp x25, x26, [sp, #48]\n"
        "ldp x27, x28, [sp, #64]\n ldp x29, x30, [sp, #80]\n"
        "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
        "add sp, sp, #160\n ret\n" SWITCH_END);
#endif

/* `stack` is aligned to 16 bytes. `body` never returns. */
static void fiber_prepare(fiber_t *fiber, char *stack, void (*body)(void)) {
    uintptr_t *frame = (uintptr_t *)(void *)(stack + FIBER_STACK_BYTES) - FRAME_WORDS;
    memset(frame, 0, FRAME_WORDS * sizeof *frame);
    frame[RETURN_WORD] = (uintptr_t)body;
    fiber->stack_pointer = frame;
}

#else

#include <ucontext.h>

typedef ucontext_t fiber_t;

static void fiber_switch(fiber_t *from, fiber_t *to) {
    swapcontext(from, to);
}

static void fiber_prepare(fiber_t *fiber, char *stack, void (*body)(void)) {
    getcontext(fiber);
    fiber->uc_stack.ss_sp = stack;
    fiber->uc_stack.ss_size = FIBER_STACK_BYTES;
    fiber->uc_link = NULL;
    makecontext(fiber, body, 0);
}

#endif
