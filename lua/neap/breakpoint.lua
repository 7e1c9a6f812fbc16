-- neap.breakpoint: the prompt, inside a running script.
local arguments = require "neap.arguments"
local Frame = require "neap.repl.frame"
local Session = require "neap.repl.session"
local terminal = require "neap.terminal"

local MAX_FRAMES = 200

---Opens the prompt with the caller's variables, which it can read and set, until `:continue`. NEAP_BREAKPOINT=0 turns
---it off.
return function()
  if not terminal.is_open_to_scripts() then
    arguments.fail "breakpoint: needs Lua's io and os libraries, and load, which this program withholds"
  end
  if Session.skips_breakpoints or os.getenv "NEAP_BREAKPOINT" == "0" then return end
  local frames = Frame.stack(MAX_FRAMES)
  local _ <close> = setmetatable({}, { __close = function()
    for _, frame in ipairs(frames) do frame:leave() end
  end })
  local session = Session.new("debug", frames)
  io.stdout:flush()
  io.stderr:write("breakpoint at ", frames[1] and frames[1]:describe() or "no line of a script", "\n",
    terminal.is_interactive() and "Type :continue to go on, or :help.\n" or "")
  local ending = session:run()
  if ending == "quit" then os.exit(1, true) end
  -- A file that has ended has nothing for the next breakpoint either.
  local has_no_input = ending == "end of input" and not terminal.is_interactive()
  Session.skips_breakpoints = ending == "finish" or has_no_input
end
