// What a compiled kernel and the simulator share. It is read as C and as C++.
#ifndef NEAP_SIMULATOR_THREAD_H
#define NEAP_SIMULATOR_THREAD_H

typedef struct simulated_index {
  unsigned x, y, z;
} simulated_index;

typedef struct simulated_kernel {
  void (*run)(const void *argument);
  unsigned long argument_size;
  char *shared_start, *shared_end;
  unsigned most_threads;

  // Set by the simulator for the running thread.
  simulated_index thread, block, block_size, grid_size;
  char *dynamic_shared;
  void (*barrier)(void);
  unsigned long long (*shuffle)(unsigned mask, unsigned long long value, int source_lane);
} simulated_kernel;

#endif
