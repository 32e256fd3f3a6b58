// Runs a kernel's grid on the host. Each thread of a block is a fiber that runs until it must wait,
// or is put aside at random as it touches memory.
// Blocks and threads take their turns in an order that changes from launch to launch.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

typedef unsigned long long u64;
struct Dim3 { unsigned x, y, z; };
typedef void (*Kernel)(const long long*);

// A device address is a host address with this bit set, so the host faults on touching it.
const u64 DEVICE = 1ULL << 62;
const unsigned MOST_THREADS = 1024, STACK_BYTES = 128 << 10, SHARED_BYTES = 48 << 10;

extern "C" {
Dim3 threadIdx, blockIdx, blockDim, gridDim;
long long shared_words[SHARED_BYTES / 8];
}

enum Waiting { READY, IN_WARP, IN_BLOCK, DONE };
struct Thread {
    void* stack_pointer;
    Waiting waiting;
    unsigned mask, value, *values;
    int operation;
};

static Thread threads[MOST_THREADS], scheduler, *current;
static unsigned thread_count;
static char* stacks;
static Kernel kernel;
static const long long* arguments;
static const u64* allocations;  // pairs of limits, in order
static long allocation_count, shared_bytes;
static char fault[200];
static u64 noise = 1;

static unsigned random_below(unsigned limit) {
    noise = noise * 6364136223846793005ULL + 1442695040888963407ULL;
    return (noise >> 33) % limit;
}

static void start();

#if defined(__x86_64__) && defined(__linux__)
// `swapcontext` makes a system call each time, which would be most of the work.
extern "C" void switch_stacks(void** from, void* to);
asm(".pushsection .text\n.hidden switch_stacks\n.globl switch_stacks\nswitch_stacks:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n.popsection");
static void transfer(Thread* from, Thread* to) { switch_stacks(&from->stack_pointer, to->stack_pointer); }
static void prepare(Thread* thread, char* stack) {
    void** top = (void**)(stack + STACK_BYTES) - 2;
    *top = (void*)start;
    thread->stack_pointer = top - 6;
}
#else
static ucontext_t contexts[MOST_THREADS + 1];
static ucontext_t* context(Thread* thread) {
    return contexts + (thread == &scheduler ? MOST_THREADS : thread - threads);
}
static void transfer(Thread* from, Thread* to) { swapcontext(context(from), context(to)); }
static void prepare(Thread* thread, char* stack) {
    getcontext(context(thread));
    context(thread)->uc_stack.ss_sp = stack;
    context(thread)->uc_stack.ss_size = STACK_BYTES;
    makecontext(context(thread), start, 0);
}
#endif

static void suspend(Waiting reason) {
    current->waiting = reason;
    transfer(current, &scheduler);
}

static void start() {
    kernel(arguments);
    suspend(DONE);
}

static void abort_launch(const char* what, u64 detail) {
    snprintf(fault, sizeof fault, "%s (%#llx), in thread %d of block %u", what, detail,
             (int)(current - threads), blockIdx.x);
    suspend(DONE);
}

extern "C" char* stand_in_address(const void* pointer, unsigned long size, unsigned long alignment) {
    const u64 address = (u64)pointer, offset = address - (u64)shared_words;
    if (!random_below(16)) suspend(READY);
    if (address % alignment) abort_launch("misaligned address", address);
    if (offset < (u64)shared_bytes && offset + size <= (u64)shared_bytes) return (char*)pointer;
    long low = 0, high = allocation_count;
    while (low < high) {
        const long middle = (low + high) / 2;
        if (allocations[2 * middle] <= address) low = middle + 1; else high = middle;
    }
    if (!low || address + size > allocations[2 * low - 1]) abort_launch("illegal address", address);
    return (char*)(address ^ DEVICE);
}

extern "C" void stand_in_yield() { if (!random_below(4)) suspend(READY); }

extern "C" void __syncthreads() { suspend(IN_BLOCK); }

// `operation` is a shuffle's distance, 0 for a barrier, or -1 for a vote.
extern "C" void stand_in_warp(unsigned mask, int operation, unsigned value, unsigned* values) {
    const unsigned lane = (current - threads) % 32;
    Thread* warp = current - lane;
    if (!(mask >> lane & 1)) abort_launch("a lane is not in its own mask", mask);
    if (operation > 0 && (operation > 31 || !(mask >> (lane ^ operation) & 1)))
        abort_launch("a shuffle reads a lane outside its mask", mask);
    current->mask = mask, current->operation = operation;
    current->value = value, current->values = values;
    unsigned all[32] = {};
    for (unsigned k = 0; k < 32; ++k) {
        if (!(mask >> k & 1)) continue;
        const Thread& other = warp[k];
        const bool has_come = &other - threads < thread_count && other.waiting == IN_WARP;
        if (k != lane && !(has_come && other.mask == mask && other.operation == operation))
            return suspend(IN_WARP);
        all[k] = other.value;
    }
    for (unsigned k = 0; k < 32; ++k) {
        if (!(mask >> k & 1)) continue;
        memcpy(warp[k].values, all, sizeof all);
        warp[k].waiting = READY;
    }
}

static unsigned common_divisor(unsigned a, unsigned b) { return b ? common_divisor(b, a % b) : a; }

// A step that visits every number below the limit.
static unsigned stride_for(unsigned limit) {
    for (;;) {
        const unsigned stride = 1 + random_below(limit);
        if (common_divisor(limit, stride) == 1) return stride;
    }
}

static void run_block() {
    memset(shared_words, 0xA5, shared_bytes);
    for (unsigned k = 0; k < thread_count; ++k) {
        threads[k].waiting = READY;
        prepare(threads + k, stacks + (u64)k * STACK_BYTES);
    }
    for (unsigned done = 0; done < thread_count;) {
        const unsigned stride = stride_for(thread_count), first = random_below(thread_count);
        unsigned ran = 0, at_barrier = 0;
        for (unsigned k = 0; k < thread_count; ++k) {
            const unsigned number = (first + k * stride) % thread_count;
            current = threads + number;
            at_barrier += current->waiting == IN_BLOCK;
            if (current->waiting != READY) continue;
            threadIdx = {number % blockDim.x, number / blockDim.x, 0};
            transfer(&scheduler, current);
            if (fault[0]) return;
            ran += 1, done += current->waiting == DONE;
        }
        if (ran) continue;
        if (at_barrier != thread_count) {
            strcpy(fault, "some threads wait at a barrier or a shuffle that others never reach");
            return;
        }
        for (unsigned k = 0; k < thread_count; ++k) threads[k].waiting = READY;
    }
}

// Gives what went wrong, or an empty string.
extern "C" const char* stand_in_launch(
    Kernel function, const long long* words, const unsigned* sizes, long shared, const u64* limits, long count
) {
    if (!stacks)
        stacks = (char*)mmap(0, (u64)MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    kernel = function, arguments = words, shared_bytes = shared;
    allocations = limits, allocation_count = count, fault[0] = 0;
    gridDim = {sizes[0], sizes[1], 1}, blockDim = {sizes[2], sizes[3], 1};
    thread_count = blockDim.x * blockDim.y;
    const unsigned blocks = gridDim.x * gridDim.y;
    const u64 stride = stride_for(blocks), first = random_below(blocks);
    for (u64 k = 0; k < blocks && !fault[0]; ++k) {
        const unsigned number = (first + k * stride) % blocks;
        blockIdx = {number % gridDim.x, number / gridDim.x, 0};
        run_block();
    }
    return fault;
}
