-- The public headers, the C in the embedding guide, and the example hosts. spec/c/host_*.c test the interface.
local BUILD = assert(os.getenv "NEAP", "run this with scripts/test"):match "^(.*)/"

local function shell(line)
  local pipe = assert(io.popen(line .. " 2>&1"))
  local output = pipe:read "a"
  return pipe:close() == true, output
end

local function assert_compiles(compiler, source)
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  file:write(source):close()
  local ok, output = shell(("%s -fsyntax-only -Wall -Wextra -Werror -Isrc/include %s"):format(compiler, path))
  os.remove(path)
  assert(ok, output)
end

describe("the public headers", function()
  for header in select(2, shell "ls src/include/neap"):gmatch "%S+" do
    it(header .. " compiles alone, as C99 and as C++11", function()
      local source = ("#include <neap/%s>\n"):format(header)
      assert_compiles("cc -x c -std=c99 -pedantic", source)
      assert_compiles("c++ -x c++ -std=c++11 -pedantic", source)
    end)
  end

  it("declare exactly what the library exports", function()
    local declared, exported = {}, {}
    local headers = select(2, shell "cat src/include/neap/*.h")
    for name in headers:gmatch "\nNEAP_API [^(]-([%w_]+)%(" do declared[name] = true end
    for name in select(2, shell(("nm -D --defined-only '%s/libneap.so'"):format(BUILD))):gmatch " T (%a%S*)" do
      exported[name] = true
    end
    assert.is_true(declared.neap_lend)
    assert.are.same(declared, exported)
  end)

  for _, page in ipairs { "README.md", "docs/embedding.md" } do
    it("fit the C in " .. page, function()
      local source = { "#include <lauxlib.h>\n#include <lualib.h>\n#include <neap/console.h>\n"
        .. "#include <neap/op.h>\n#include <neap/tensor.h>\n#include <string.h>\n" }
      for block in select(2, shell("cat " .. page)):gmatch "```c\n(.-)```" do
        local has_functions = block:find "\nstatic [^\n]*%) {\n"
        source[#source + 1] = has_functions and block
          or ("void example%d(lua_State *L) {\n%s}\n"):format(#source, block)
      end
      assert.is_true(#source > 1)
      assert_compiles("cc -x c $(pkg-config --cflags lua5.4)", table.concat(source))
    end)
  end
end)

describe("the example hosts", function()
  it("train a controller from a coroutine until the poles stay up", function()
    local ok, output = shell(("'%s/simulation'"):format(BUILD))
    assert(ok, output)
    assert.is_true(tonumber(output:match "lesson +1: +(%d+) poles fell") > 100)
    assert.matches("all 128 poles stayed up", output)
  end)

  it("fit a rate through an op of the host's", function()
    local ok, output = shell(("'%s/custom_op'"):format(BUILD))
    assert(ok, output)
    assert.is_near(0.8, tonumber(output:match "the rate is ([%d.]+)"), 0.01)
  end)
end)
