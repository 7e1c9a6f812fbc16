// A block's threads, as fibers that switch only at barriers and shuffles. Each warp runs as far ahead as it
// can, so that a missing barrier shows in one order of the threads or in the other.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "simulator.h"

enum { WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 128 << 10, SAVED_REGISTERS = 6 };

typedef enum state { UNSTARTED, AT_SHUFFLE, AT_BARRIER, FINISHED } state;

typedef struct fiber {
  state state;
  char *stack;
  void *saved;
  unsigned long long offered, received;
  int source_lane;
} fiber;

static fiber fibers[MAX_THREADS], *running;
static char *spare_stacks[MAX_THREADS]; // a kernel that never waits uses one stack for all its threads
static int spare_count;
static void *scheduler;
static simulated_kernel *running_kernel;
static const void *running_argument;

// Saves the callee-saved registers, leaves the stack pointer in *from, and resumes what saved `to`.
void simulator_switch(void **from, void *to);
__asm__(".pushsection .text\n"
        ".hidden simulator_switch\n"
        ".globl simulator_switch\n"
        "simulator_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  pop %rax; jmp *%rax\n"
        ".popsection\n");

static void pause_at(state reason) {
  running->state = reason;
  simulator_switch(&running->saved, scheduler);
}

static void barrier(void) { pause_at(AT_BARRIER); }

static unsigned long long shuffle(unsigned mask, unsigned long long value, int source_lane) {
  if (mask != ~0U) simulator_fault("only shuffles of the whole warp are simulated");
  running->offered = value;
  running->source_lane = source_lane;
  pause_at(AT_SHUFFLE);
  return running->received;
}

static void run_thread(void) {
  running_kernel->run(running_argument);
  pause_at(FINISHED);
}

static void start(fiber *thread) {
  thread->stack = spare_count
                      ? spare_stacks[--spare_count]
                      : mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (thread->stack == MAP_FAILED) simulator_fault("the host is out of memory");
  // Staggered, or the tops of all the stacks would share a few sets of the cache.
  void (**top)(void) =
      (void (**)(void))(thread->stack + STACK_BYTES - (uintptr_t)thread->stack / STACK_BYTES % 61 * 64);
  top[-2] = run_thread; // entered with the stack as a call would leave it
  thread->saved = top - 2 - SAVED_REGISTERS;
}

static void resume(unsigned number) {
  running = &fibers[number];
  if (running->state == UNSTARTED) start(running);
  simulated_index size = running_kernel->block_size;
  running_kernel->thread =
      size.y == 1 && size.z == 1
          ? (simulated_index){number, 0, 0}
          : (simulated_index){number % size.x, number / size.x % size.y, number / size.x / size.y};
  simulator_switch(&scheduler, running->saved);
  if (running->state == FINISHED) spare_stacks[spare_count++] = running->stack;
}

static void run_warp(unsigned first, unsigned count, bool is_reversed) {
  fiber *lanes = &fibers[first];
  for (;;) {
    int shuffling = 0;
    for (unsigned turn = 0; turn < count; turn++) {
      unsigned lane = is_reversed ? count - 1 - turn : turn;
      resume(first + lane);
      shuffling += lanes[lane].state == AT_SHUFFLE;
    }
    if (shuffling == 0) return;
    if (shuffling != WARP) simulator_fault("only %d lanes of a warp reached a shuffle", shuffling);
    for (int lane = 0; lane < WARP; lane++) lanes[lane].received = lanes[lanes[lane].source_lane].offered;
  }
}

static void run_block(unsigned threads, bool is_reversed) {
  simulator_spoil(running_kernel->shared_start,
                  (size_t)(running_kernel->shared_end - running_kernel->shared_start));
  for (unsigned number = 0; number < threads; number++) fibers[number].state = UNSTARTED;
  for (;;) {
    for (unsigned turn = 0; turn < threads; turn += WARP) {
      unsigned first = is_reversed ? (threads - 1) / WARP * WARP - turn : turn;
      run_warp(first, threads - first < WARP ? threads - first : WARP, is_reversed);
    }
    unsigned waiting = 0;
    for (unsigned number = 0; number < threads; number++) waiting += fibers[number].state == AT_BARRIER;
    if (waiting == 0) return;
    if (waiting != threads) simulator_fault("only %u of %u threads reached a barrier", waiting, threads);
  }
}

void simulator_run_grid(simulated_kernel *kernel, simulated_index grid, simulated_index block_size,
                        size_t shared_bytes, const void *argument) {
  bool is_reversed = simulator_is_reversed();
  running_kernel = kernel;
  running_argument = argument;
  kernel->grid_size = grid;
  kernel->block_size = block_size;
  static const char margin[64] = "the margin after a block's dynamic shared memory";
  kernel->dynamic_shared = simulator_allocate(shared_bytes + sizeof margin);
  memcpy(kernel->dynamic_shared + shared_bytes, margin, sizeof margin);
  kernel->barrier = barrier;
  kernel->shuffle = shuffle;
  uint64_t blocks = (uint64_t)grid.x * grid.y * grid.z;
  for (uint64_t turn = 0; turn < blocks; turn++) {
    uint64_t block = is_reversed ? blocks - 1 - turn : turn;
    kernel->block = (simulated_index){block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    simulator_spoil(kernel->dynamic_shared, shared_bytes);
    run_block(block_size.x * block_size.y * block_size.z, is_reversed);
  }
  if (memcmp(kernel->dynamic_shared + shared_bytes, margin, sizeof margin) != 0)
    simulator_fault("a kernel wrote past its dynamic shared memory");
  free(kernel->dynamic_shared);
}
