-- A Lua of another version, or with other numbers, is refused by name.
local command = require "spec.support.command"
local files = require "spec.support.files"

-- A sanitized library loads only into a sanitized program.
if require("neap.core").internal.sanitized then return end

local build = command.quote(command.binary:match "^(.*)/")

local function shell(line)
  local pipe = assert(io.popen(("{ %s; } 2>&1"):format(line)))
  return pipe:read "a", select(3, pipe:close())
end

describe("a host", function()
  local host = os.tmpname()
  setup(function() assert.same({ "", 0 }, { shell("cc spec/hosts/other_lua.c -ldl -o " .. host) }) end)
  teardown(function() os.remove(host) end)

  for library, answer in pairs {
    ["liblua5.1.so.0"] = "neap needs Lua 5.4, but this is Lua 5.1 or LuaJIT",
    ["libluajit-5.1.so.2"] = "neap needs Lua 5.4, but this is LuaJIT",
    ["liblua5.2.so.0"] = "neap needs Lua 5.4, but this is Lua 5.2",
    ["liblua5.3.so.0"] = "neap needs Lua 5.4, but this is Lua 5.3",
    ["liblua5.4.so.0"] = "accepted",
  } do
    it(("of %s hears the same from require, both loaders and a call"):format(library), function()
      local line = ("LUA_CPATH=%s/lua/5.4/?.so %s %s %s/libneap.so"):format(build, host, library, build)
      local output, status = shell(line)
      if status == 77 then return pending(library .. " is not installed") end
      assert.same({ (answer .. "\n"):rep(4), 0 }, { output, status })
    end)
  end
end)

describe("neap.h", function()
  before_each(files.open_folder)
  after_each(files.remove_folder)

  for edit, refusal in pairs {
    ["s/define LUA_VERSION_NUM\\s.*/define LUA_VERSION_NUM 503/"] = "headers of Lua 5.3",
    ["s/define LUA_VERSION_NUM\\s.*/define LUA_VERSION_NUM 505/"] = "headers of Lua 5.5",
    ["s/define LUA_32BITS\\s.*/define LUA_32BITS 1/"] = "sets LUA_32BITS",
    ["s/define LUA_INT_DEFAULT\\s.*/define LUA_INT_DEFAULT LUA_INT_INT/"] = "LUA_INT_TYPE",
    ["s/define LUA_FLOAT_DEFAULT\\s.*/define LUA_FLOAT_DEFAULT LUA_FLOAT_LONGDOUBLE/"] = "LUA_FLOAT_TYPE",
  } do
    it("names what is wrong with Lua's headers: " .. refusal, function()
      local output = shell(([[folder=%s && cp $(echo '#include <lua.h>' | cc -M -x c - $(pkg-config --cflags lua5.4) |
        grep -oE '[^ ]*/lua(conf)?\.h') "$folder" && sed -i '%s' "$folder"/*.h &&
        cc -fsyntax-only -I"$folder" -include lua.h -x c src/include/neap/neap.h]])
        :format(command.quote(files.path ""), edit))
      assert.matches("#error \"neap needs [^\n]*" .. refusal, output)
    end)
  end
end)
