// Sharing work among threads. OpenMP and OpenBLAS end the process when a thread cannot start, so neap first
// finds out how many can.
#pragma once

#include "core/context.h"

// Splits `count` items evenly into parts, in order, and runs those on the context's threads.
typedef void neap_task(const void *job, int64_t begin, int64_t end, int part);
void neap_run_on_threads(neap_context *context, int parts, int64_t count, neap_task *task, const void *job);

// The size, from 1 to `wanted`, of an OpenMP team that the calling thread can safely use now.
int neap_ready_threads(int wanted);
// A library has run. It may have used a smaller team, and OpenMP ends the threads that one leaves idle.
void neap_doubt_threads(void);
// Ends the calling thread's team, which starts again when it is needed.
void neap_end_threads(void);
// The team has ended, or other threads have taken some of the room for it.
void neap_forget_threads(void);

// OpenMP's team does not survive a fork, though OpenMP would wait for it. See fork.h.
void neap_threads_before_fork(void);
void neap_threads_in_child(void);

// How many more threads, up to `wanted`, can run at once.
int neap_count_startable_threads(int wanted);
// Whether the process's limits allow this much more address space.
bool neap_has_room(size_t bytes);
