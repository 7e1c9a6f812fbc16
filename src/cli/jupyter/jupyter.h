// The command as a Jupyter kernel. Each of these says on standard error why it fails.
#pragma once

#include <lua.h>
#include <stdbool.h>

// Registers this executable in Jupyter's data folder.
bool neap_install_kernel(void);
// Serves until a front end shuts it down, or its parent dies. It can raise, before it listens.
bool neap_run_kernel(lua_State *L, const char *connection_path);
