-- What `require "neap.console"` gives a host that is written in Lua.
local arguments = require "neap.arguments"
local open = require "neap.repl.hosted"

---Opens a console, which has the prompt's behaviour and no terminal.
---@param options? { name?: string, environment?: table, width?: integer, print?: fun(line: string) }
---@return neap.HostedConsole
return function(options)
  if not rawget(_G, "load") then arguments.fail "console: needs Lua's load, which this program withholds" end
  return open(options)
end
