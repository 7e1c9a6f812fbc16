// The thread that answers while a cell runs: the heartbeat, the control channel and the streams. It also
// notices the parent's death. It runs no Lua.
#pragma once

#include <lua.h>

#include "message.h"
#include "neap/neap.h"

// Call it on the main thread, just after getting the interrupter. It sets errno if it fails.
bool start_service(lua_State *L, neap_interrupter *interrupter);
void stop_service(void);

// Interrupts reach only a cell that is running.
void set_cell_running(bool is_running);
// Interrupts it, and leaves its subprocesses alone.
void stop_cell(void);
bool is_cell_interrupted(void);

bool is_kernel_ending(void);
// True if a message has come. False if the time ran out, a signal came (errno is then EINTR) or the kernel
// is ending. -1 waits for ever.
bool await_message(void *socket, long milliseconds);

// Answers a request that needs no Lua, from either channel, or else says that it is unknown.
void answer_plainly(void *socket, const message *request);
