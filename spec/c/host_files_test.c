// Withholding files from scripts.
#include <ftw.h>

#include "host_support.h"

static const char refusal[] = "does not let scripts use files";

static const char make_files[] =
    "x = neap.zeros(2, 2, { dtype = 'uint8' })\n"
    "local function write(path, text) local file <close> = assert(io.open(path, 'wb')); file:write(text) "
    "end\n"
    "write('old.lua', 'return 1'); write('old.csv', '1,2'); write('old.idx', '\\0\\0\\8\\1\\0\\0\\0\\1\\7')\n"
    "neap.io.write_image('old.png', x)\n"
    "for _, path in ipairs { 'old.npy', 'old.npz', 'old.safetensors' } do neap.save(path:find 'z' and { x = "
    "x } or x, path) end\n"
    "os.execute 'mkdir class && cp old.png class'\n"
    "function in_worker(fn)\n"
    "  local dataset = { size = function() return 1 end, get = function() fn(); return 1 end }\n"
    "  for _ in neap.data.DataLoader(dataset, { num_workers = 1 }):iter() do end\n"
    "end\n"
    "package.preload.preloaded = function() return 5 end";

// Each works until files are withheld.
static const char *const reads[] = {"neap.load 'old.npy'",
                                    "neap.load 'old.npz'",
                                    "neap.load 'old.safetensors'",
                                    "neap.io.read_image 'old.png'",
                                    "neap.io.read_idx 'old.idx'",
                                    "neap.io.read_csv 'old.csv'",
                                    "neap.data.ImageFolder '.'",
                                    "in_worker(function() neap.load 'old.npy' end)",
                                    "in_worker(function() io.open 'old.lua':close() end)",
                                    "assert(io.open 'old.lua'):close()",
                                    "for _ in io.lines 'old.lua' do end",
                                    "io.input 'old.lua'",
                                    "dofile 'old.lua'",
                                    "assert(loadfile 'old.lua')",
                                    "package.loaded.old = nil; require 'old'",
                                    "assert(package.searchpath('old', '?.lua'))"};

static const char *const writes[] = {
    "neap.save(x, 'new.npy')",
    "neap.save({ x = x }, 'new.npz')",
    "neap.save(x, 'new.safetensors')",
    "neap.io.write_image('new.png', x)",
    "neap.plot.line({ 1, 2 }, { path = 'new.svg' })",
    "neap.utils.tensorboard.SummaryWriter('new/run'):add_scalar('loss', 1, 1)",
    "io.open('new', 'w')",
    "io.output 'new'",
    "io.tmpfile()",
    "io.popen 'touch new'",
    "os.execute 'touch new'",
    "os.remove 'old.lua'",
    "os.rename('old.lua', 'new')",
    "os.tmpname()",
    "package.loadlib('./new.so', '*')"};

static int entries;

static int count_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)path, (void)status, (void)kind, (void)place;
  entries++;
  return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static int count_entries(void) {
  entries = 0;
  nftw(".", count_entry, 8, FTW_PHYS);
  return entries;
}

// The state is younger than the file, which it would otherwise take for changed.
static void check_source_text(void) {
  lua_State *L = open_state();
  CHECK(runs(L,
             "local rich = require 'neap.rich'; rich.listen()\n"
             "kept = load('return neap.ones(9), 1', '@old.lua')()\n"
             "function shows_text() return rich.find(neap.memory.report())['text/html']:find 'return 1' end\n"
             "assert(shows_text())"));
  CHECK(succeeds(neap_withhold_files(L)) && runs(L, "assert(not shows_text())"));
  lua_close(L);
}

static void check_completion(void) {
  lua_State *L = open_state();
  CHECK(runs(L, "console = require('neap.repl.console').new { output = print, failure = print }\n"
                "assert(console:complete('\"old.l')[1] == 'old.lua')"));
  CHECK(succeeds(neap_withhold_files(L)) && runs(L, "assert(#console:complete('\"old.l') == 0)"));
  lua_close(L);
}

int main(void) {
  bool has_simulator = use_simulator();
  char folder[] = "/tmp/neap-files-XXXXXX";
  if (!CHECK(mkdtemp(folder) && chdir(folder) == 0)) return check_summary();
  setenv("NEAP_KERNEL_CACHE", folder, 1);
  lua_State *L = open_state(), *unaffected = open_state();
  CHECK(runs(L, make_files));
  for (size_t i = 0; i < sizeof reads / sizeof *reads; i++) CHECK(runs(L, reads[i]));
  check_source_text();
  check_completion();

  int before = count_entries();
  CHECK(succeeds(neap_withhold_files(L)) && succeeds(neap_withhold_files(L)) && lua_gettop(L) == 0);
  for (size_t i = 0; i < sizeof reads / sizeof *reads; i++) CHECK(raises(L, reads[i], refusal));
  for (size_t i = 0; i < sizeof writes / sizeof *writes; i++) CHECK(raises(L, writes[i], refusal));
  CHECK(runs(L, "assert(require 'preloaded' == 5 and tostring(x) and neap.memory.report() and io.write '')"));
  CHECK(freopen("/dev/null", "r", stdin) && runs(L, "load('neap.breakpoint(); return', '@old.lua')()"));
  if (has_simulator) CHECK(runs(L, "assert(neap.ones(2, { device = 'cuda' })[1]:item() == 1)"));
  CHECK(count_entries() == before);
  CHECK(runs(unaffected, "neap.save(neap.load 'old.npy', 'new.npy')") && count_entries() == before + 1);

  lua_close(L);
  lua_close(unaffected);
  CHECK(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
  return check_summary();
}
