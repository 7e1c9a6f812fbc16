// neap's public interface for hosts that embed Lua 5.4, in C or C++. This header opens and governs a state;
// tensor.h, op.h and dlpack.h beside it exchange tensors and ops, and console.h evaluates lines.
//
// Errors. A call that can fail returns a status, leaves a message for neap_last_error, and pushes nothing.
// None longjmps, except the two loaders, which follow Lua's rules.
//
// Threads. Each lua_State has an engine of its own, with its own seed, modes, limits and counters, and states
// may run side by side. A call that takes a lua_State follows Lua's rule: one thread at a time, and on a
// coroutine that is not suspended. Other calls may come from any thread, unless they say otherwise.
//
// Ownership. neap keeps no pointer that it is given, unless the call says so. What a call hands out through a
// pointer to a pointer is yours to release, before or after lua_close.
#ifndef NEAP_NEAP_H
#define NEAP_NEAP_H

#include <stdbool.h>
#include <stddef.h>

// Where lua.h comes first, a wrong Lua is refused here. Otherwise it is refused when neap loads.
#ifdef LUA_VERSION_NUM
#if LUA_VERSION_NUM == 501
#error "neap needs Lua 5.4, but these are the headers of Lua 5.1 or LuaJIT"
#elif LUA_VERSION_NUM == 502
#error "neap needs Lua 5.4, but these are the headers of Lua 5.2"
#elif LUA_VERSION_NUM == 503
#error "neap needs Lua 5.4, but these are the headers of Lua 5.3"
#elif LUA_VERSION_NUM != 504
#error "neap needs Lua 5.4, but these are the headers of Lua 5.5 or later"
#elif LUA_MAXINTEGER != 0x7fffffffffffffff || LUA_FLOAT_TYPE != LUA_FLOAT_DOUBLE
#error "neap needs Lua's default numbers, but luaconf.h sets LUA_32BITS, LUA_INT_TYPE or LUA_FLOAT_TYPE"
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define NEAP_VERSION "0.1.0"
#define NEAP_VERSION_NUMBER 100 // major * 10000 + minor * 100 + patch
#define NEAP_API __attribute__((visibility("default")))

// Set this registry field to true before the module loads to turn neap.memory.watch on, as the command does.
#define NEAP_WATCH_KEY "neap.watch"
// Set this one to a table to refuse Python's habits, as the command does. The table maps the names of chunks
// that are not files, such as "=(command line)", to their text.
#define NEAP_HABITS_KEY "neap.sources"

struct lua_State;

// The NEAP_VERSION_NUMBER of the library that is running.
NEAP_API int neap_version(void);

// The loader of the Lua module "neap", for package.preload or luaL_requiref. The modules that are written in
// Lua are inside the library. It needs none of Lua's standard libraries. Everything is freed by lua_close.
NEAP_API int luaopen_neap(struct lua_State *L);

// Registers the loaders of "neap" and its submodules, so that `require` finds them. It can raise.
NEAP_API void neap_preload(struct lua_State *L);

// Later versions may add kinds of failure, so compare with NEAP_OK.
typedef enum neap_status {
  NEAP_OK,
  NEAP_FAILED,
  NEAP_BUSY // only from neap_revoke
} neap_status;

// Why this thread's last failed call failed. The text lasts until the thread next calls neap or runs a
// script.
NEAP_API const char *neap_last_error(void);

// Sets how many threads the state's ops use. Scripts can lower it, but not raise it past this. With 1, the
// state creates no thread.
NEAP_API neap_status neap_limit_threads(struct lua_State *L, int threads);
// Limits the live and cached bytes of tensors on a device ("cpu", "cuda:0"), or on each if it is NULL.
// Scripts can lower it, but not raise it past this. SIZE_MAX lifts it. On the CPU, graph nodes and loader
// workers count too. Lent buffers and Lua's own heap do not.
NEAP_API neap_status neap_limit_memory(struct lua_State *L, const char *device, size_t bytes);
// Frees everything that scripts cannot reach, and returns the cached memory to the system.
NEAP_API neap_status neap_collect(struct lua_State *L);
// neap starts no collection by itself that it expects to take longer than this, unless memory has run out.
// INFINITY, the default, lifts the budget.
NEAP_API neap_status neap_set_pause_budget(struct lua_State *L, double seconds);
// Gives neap up to this long for collecting, so that less of it falls in the middle of a frame. With no time
// left, it does nothing.
NEAP_API neap_status neap_idle(struct lua_State *L, double seconds);
// From now on, whatever would open, make, list or remove a file for a script raises: neap's functions, Lua's
// (in io, os and package; dofile, loadfile), and those that start programs. `require` finds only what is
// preloaded, and neap.cuda.kernel's kernels do not run. Call it after opening Lua's libraries, and before
// scripts can keep copies of their functions.
NEAP_API neap_status neap_withhold_files(struct lua_State *L);

// Stops a state's scripts from another thread or a signal handler.
typedef struct neap_interrupter neap_interrupter;

// Makes the state interruptible, with a Lua count hook that slows plain Lua code. Coroutines inherit the
// hook, so call this before scripts make any. It fails if the state has a hook of another kind.
NEAP_API neap_status neap_get_interrupter(struct lua_State *L, neap_interrupter **interrupter);
// Makes the running script raise an error that ends in "interrupted": in a Lua loop, in a coroutine, at its
// next op, or between two steps of a backward pass. The request stands until it is cleared, so pcall cannot
// outlast it. This and neap_clear_interrupt are async-signal-safe, and harmless after lua_close.
NEAP_API void neap_request_interrupt(neap_interrupter *interrupter);
// Lets scripts run again, and returns whether there was a request.
NEAP_API bool neap_clear_interrupt(neap_interrupter *interrupter);
// Accepts NULL.
NEAP_API void neap_release_interrupter(neap_interrupter *interrupter);

#ifdef __cplusplus
}
#endif

#endif
