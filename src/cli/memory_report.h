// --memory-report: tells the library's recording when the script ends, however it does.
#pragma once

#include <lua.h>
#include <stdbool.h>

// Says why the page cannot go to `path`, or returns NULL. An old page stays whole. `script` may be NULL.
const char *neap_report_refusal(const char *path, const char *script);
// Call it from the function that runs the chunks, at the bottom of the main thread's stack. It can raise.
void neap_report_start(lua_State *L, const char *path, const char *title);

// These do nothing unless a report has started, and never raise.
// Gives the page the text of an -e option.
void neap_report_code(lua_State *L, const char *code);
// Notes the holders. Call it from the message handler, while the failed script's locals still exist.
void neap_report_failing(lua_State *L);
// Writes the page, and returns false if that failed. `failure` is NULL for a script that succeeded.
bool neap_report_finish(lua_State *L, const char *failure);
