// A host that initialises and finalises MPI itself, and uses it before, between and after its scripts.
#include <lauxlib.h>
#include <lualib.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "neap/neap.h"

static void run(const char *script, bool is_confined) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  neap_preload(L);
  if (is_confined) neap_withhold_files(L);
  if (luaL_dostring(L, script)) puts(lua_tostring(L, -1));
  lua_close(L);
}

int main(void) {
  static const char sum[] = "local neap = require 'neap'\n"
                            "io.write('sum ', neap.dist.all_reduce(neap.tensor(21)):item(), '\\n')";
  int one = 1, ranks = 0;
  MPI_Request pending;
  MPI_Init(NULL, NULL);
  run(sum, false);
  // A collective of the host's is in flight during the script's.
  MPI_Iallreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &pending);
  run(sum, false);
  run("require('neap').dist.barrier(); error('a script failed', 0)", false);
  run(sum, true);
  fflush(stdout);
  if (fork() == 0) {
    run(sum, false);
    _exit(fflush(stdout));
  }
  wait(NULL);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
  printf("the host counts %d ranks\n", ranks);
  MPI_Finalize();
  run(sum, false);
  return 0;
}
