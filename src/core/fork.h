// A child of fork has only the thread that forked. So a fork waits until no other thread holds a lock that
// the child could need, and the child then forgets those threads.
#pragma once

#include <stdbool.h>

// Handlers that are registered after this call prepare before the engine's, and resume after them.
void neap_watch_forks(void);
// Whether the process was forked from one that had called that.
bool neap_is_fork_child(void);

// Forks wait while any thread is between these two, which go around the locks of libraries. They nest.
void neap_hold_forks(void);
void neap_allow_forks(void);
// That wait then comes before the handlers that exist by now. OpenBLAS's ends its threads, even in mid-call.
void neap_wait_first_in_forks(void);

// The steps that device.c takes part with. The devices stay locked from the first to either of the others.
void neap_lock_devices(void);
void neap_unlock_devices(void);
void neap_inherit_devices(void);
