// States that lack parts of Lua's standard libraries, or lose them, keep all of neap and gain nothing by it.
#include "host_support.h"
#include "neap/console.h"

// Its argument is neap. It uses no globals and no methods of strings, and returns its checks.
static const char features[] =
    "local neap = ...\n"
    "local nn, x, ok = neap.nn, neap.randn(4, 3), {}\n"
    "local model = nn.Sequential { nn.Linear(3, 2), nn.ReLU() }\n"
    "local optimizer = neap.optim.Adam(model:parameters())\n"
    "local step = neap.compile(function(input)\n"
    "  optimizer:zero_grad(); local loss = model(input):sum(); loss:backward(); optimizer:step(); return "
    "loss\n"
    "end)\n"
    "for _ = 1, 6 do step(x) end\n"
    "ok.compile = step:stats().replays > 0\n"
    "local mean = neap.zeros(3)\n"
    "function model.first() return model[1] end\n"
    "local twin = model:clone()\n"
    "ok.clone = twin.first() == twin[1]\n"
    "local T = neap.data.transforms\n"
    "local transform = T.Compose { T.RandomHorizontalFlip(), T.Normalize({ 1 }, { 2 }) }\n"
    "local images = { size = function() return 4 end, get = function() return transform(neap.ones(1, 2, 2) * "
    "5) end }\n"
    "for workers = 0, 1 do\n"
    "  local loader = neap.data.DataLoader(images, { batch_size = 4, shuffle = true, num_workers = workers "
    "})\n"
    "  ok['loader' .. workers] = loader:iter()():sum():item() == 32\n"
    "end\n"
    "neap.save(model:state_dict(), 'out.safetensors')\n"
    "twin:load_state_dict(neap.load('out.safetensors'))\n"
    "ok.save = twin(x):equal(model(x))\n"
    "neap.onnx.export(model, { x }, 'out.onnx')\n"
    "ok.plot = #neap.plot.line(x) > 0 and #neap.plot.histogram(x) > 0 and #neap.plot.image(x) > 0\n"
    "neap.plot.scatter(x[1], x[2], { path = 'out.svg' })\n"
    "ok.help = #neap.help 'conv2d' > 100 and #neap.help(nn.Linear) > 50\n"
    "ok.report = #neap.memory.report() > 50\n"
    "ok.printing = #x:tostring() > 50\n"
    "ok.profile = neap.profile({ print = false }, function() return x:matmul(x:t()) end).flops > 0\n"
    "ok.grad = neap.vmap(neap.func.grad(function(v) return (v * v):sum() end))(x):equal(x * 2)\n"
    "ok.distributions = neap.distributions.Normal(mean, 1):sample():numel() == 3\n"
    "for i in neap.progress(2) do ok.progress = i == 2 end\n"
    "return ok";

// The script's globals, in a worker too, with the answers in one string.
static const char looks_around[] =
    "local neap = ...\n"
    "local function look()\n"
    "  return (require and 'require ' or '') .. (package and 'package ' or '') .. (io and 'io ' or '')\n"
    "    .. (os and 'os ' or '') .. (debug and 'debug ' or '') .. (load and 'load ' or '')\n"
    "    .. (('').rep and 'rep ' or '') .. (('').dump and 'dump ' or '')\n"
    "end\n"
    "local dataset = { size = function() return 1 end, get = look }\n"
    "return look() .. '| ' .. neap.data.DataLoader(dataset, { num_workers = 1 }):iter()()[1]";

static const char empties_everything[] =
    "local next, G, libraries = next, _G, { package.preload, package.loaded }\n"
    "for _, library in next, package.loaded do libraries[#libraries + 1] = library ~= neap and library or "
    "nil end\n"
    "for _, library in next, libraries do\n"
    "  for key in next, library do library[key] = nil end\n"
    "end";

static const char replaces_and_turns_strict[] =
    "local error = error\n"
    "local function refuse() error 'the host has replaced this' end\n"
    "for _, library in next, { math, table, coroutine, utf8, debug } do\n"
    "  for key in next, library do library[key] = refuse end\n"
    "end\n"
    "local G, next, type, setmetatable = _G, next, type, setmetatable\n"
    "for key, value in next, G do G[key] = type(value) == 'function' and refuse or nil end\n"
    "setmetatable(G, { __index = refuse, __newindex = refuse })";

// neap is at index 1.
static bool tries(lua_State *L, const char *code) {
  load_chunk(L, code);
  lua_pushvalue(L, 1);
  return lua_pcall(L, 1, 1, 0) == LUA_OK;
}

static bool calls(lua_State *L, const char *code) {
  if (tries(L, code)) return true;
  printf("%s\n", lua_tostring(L, -1));
  return false;
}

static void check_features(lua_State *L) {
  if (CHECK(calls(L, features)))
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
      if (!CHECK(lua_toboolean(L, -1))) printf("%s is wrong\n", lua_tostring(L, -2));
  lua_settop(L, 1);
  neap_console *console;
  neap_console_reply reply;
  CHECK(succeeds(neap_console_open(L, NULL, &console)) &&
        succeeds(neap_console_evaluate(L, console, "local a = 2\n:vars\n{ a }", &reply)) &&
        mentions(reply.text, "{ 2 }\n"));
  CHECK(!tries(L, "(...).breakpoint()") && mentions(lua_tostring(L, -1), "withholds"));
  lua_settop(L, 1);
}

static void check_sees(lua_State *L, const char *expected) {
  CHECK(calls(L, looks_around) && strcmp(lua_tostring(L, -1), expected) == 0);
  lua_settop(L, 1);
}

static lua_State *open_with(const luaL_Reg *libraries) {
  lua_State *L = luaL_newstate();
  if (!libraries) luaL_openlibs(L);
  for (; libraries && libraries->name; libraries++) luaL_requiref(L, libraries->name, libraries->func, true);
  lua_settop(L, 0);
  luaL_requiref(L, "neap", luaopen_neap, true);
  return L;
}

// Through the registry's list of loaders, which is all that says what the library holds.
static void check_every_module_loads(lua_State *L) {
  luaL_requiref(L, LUA_DBLIBNAME, luaopen_debug, false);
  lua_getfield(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  int count = 0;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1), count++)
    if (!CHECK(lua_pcall(L, 0, 1, 0) == LUA_OK)) printf("%s: %s\n", lua_tostring(L, -2), lua_tostring(L, -1));
  CHECK(count > 200);
}

static void test_no_libraries(void) {
  lua_State *L = open_with((const luaL_Reg[]){{NULL, NULL}});
  check_features(L);
  check_sees(L, "| ");
  lua_pushglobaltable(L);
  int globals = 0;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) globals++;
  CHECK(globals == 1);
  check_every_module_loads(L);
  lua_close(L);
}

static void test_later_changes(void) {
  lua_State *L = open_with(NULL);
  CHECK(runs(L, empties_everything));
  check_features(L);
  check_sees(L, "| ");
  lua_close(L);

  L = open_with(NULL);
  CHECK(runs(L, replaces_and_turns_strict));
  check_features(L);
  CHECK(succeeds(neap_withhold_files(L)));
  CHECK(!tries(L, "local neap = ...; neap.save(neap.ones(1), 'out.npy')") &&
        mentions(lua_tostring(L, -1), "does not let scripts use files"));
  lua_close(L);
}

static void test_require_without_debug(void) {
  lua_State *L = open_with((const luaL_Reg[]){{LUA_GNAME, luaopen_base},
                                              {LUA_LOADLIBNAME, luaopen_package},
                                              {LUA_STRLIBNAME, luaopen_string},
                                              {NULL, NULL}});
  CHECK(runs(L, "load, string.rep, string.dump = nil"));
  check_sees(L, "require package | require package ");
  CHECK(runs(L, "assert(require 'neap.nn.functional' == neap.nn.functional and require 'neap' == neap)\n"
                "assert(not package.loaded['neap.data.names'] and not string.rep)\n"
                "assert(not neap.no_grad(getmetatable(string).__index, string, 'rep'))"));
  CHECK(raises(L, "require 'neap.data.names'", "is internal"));
  CHECK(raises(L, "require 'neap.console' ()", "withholds") &&
        raises(L, "require 'neap.repl' ()", "withholds"));
  lua_close(L);
}

// The library's copy of io is made on first use, beside a host's own.
static void test_files_stay_as_they_were(void) {
  lua_State *L = open_with(NULL);
  CHECK(runs(L, "local io, file = io, io.tmpfile()\n"
                "io.output(file); getmetatable(file).__index.mark = 1\n"
                "_G.io, package.loaded.io = nil\n"
                "local ok = pcall(require 'neap.terminal'.read, '')\n"
                "assert(ok and io.output() == file and file.mark == 1 and io.type(file) == 'file')"));
  lua_close(L);
}

int main(void) {
  char path[] = "/tmp/neap-sandbox-XXXXXX";
  if (!CHECK(mkdtemp(path) && chdir(path) == 0 && freopen("/dev/null", "r", stdin))) return check_summary();
  test_no_libraries();
  test_later_changes();
  test_require_without_debug();
  test_files_stay_as_they_were();
  CHECK(unlink("out.safetensors") == 0 && unlink("out.onnx") == 0 && unlink("out.svg") == 0 &&
        rmdir(path) == 0);
  return check_summary();
}
