-- neap.breakpoint: the prompt, inside a running script.
local private = ...
local debugger = require "neap.repl.debugger"
local Frame = require "neap.repl.frame"
local Session = require "neap.repl.session"
local show = require "neap.repl.show"
local terminal = require "neap.terminal"

local STEPS = { step = true, next = true, ["return"] = true }

local stop_at

-- Lua runs no hook inside a hook, and Ctrl-C and compile need theirs. A new coroutine has its own.
local function on_new_thread(fn)
  local thread = coroutine.create(fn)
  while true do
    local has_run, result = coroutine.resume(thread)
    if not has_run then error(result, 0) end
    if coroutine.status(thread) == "dead" then return result end
  end
end

local function results_text(...)
  local texts = table.pack(...)
  for i = 1, texts.n do
    local is_shown, text = pcall(show.brief, texts[i])
    texts[i] = is_shown and text or "a value that cannot be shown"
  end
  return "\nreturns " .. (texts.n > 0 and table.concat(texts, ", ") or "nothing")
end

local function step(session, goal, frame)
  local thread, height = frame and frame.thread or coroutine.running(), frame and frame.height or 0
  private.start_stepping(frame and goal or "step", thread, height, function(is_return, ...)
    local results = table.pack(...)
    stop_at(session, is_return, function()
      return on_new_thread(function()
        local note = is_return and results_text(table.unpack(results, 1, results.n)) or ""
        io.stderr:write(debugger.describe(session.console, 0), note, "\n")
        return session:run()
      end)
    end)
  end)
end

-- Gives the prompt the script's frames, and does what its last command asks for.
function stop_at(session, is_return, run_prompt)
  local console, frames = session.console, Frame.join(Frame.stack {})
  local _ <close> = setmetatable({}, { __close = function()
    for _, frame in ipairs(frames) do frame:leave() end
    debugger.use(console, {})
  end })
  debugger.use(console, frames)
  io.stdout:flush()
  local ending = run_prompt()
  if ending == "quit" then os.exit(1, true) end
  -- A file that has ended has nothing for the next breakpoint either.
  local has_no_input = ending == "end of input" and not terminal.is_interactive()
  Session.skips_breakpoints = ending == "finish" or has_no_input
  local is_leaving = is_return and console.level == 1 and ending == "return"
  if STEPS[ending] then step(session, ending, frames[is_leaving and 2 or console.level]) end
end

---Opens the prompt with the caller's variables, which it can read and set, until `:continue`. NEAP_BREAKPOINT=0 turns
---it off.
return function()
  terminal.claim "breakpoint"
  if Session.skips_breakpoints or os.getenv "NEAP_BREAKPOINT" == "0" then return end
  private.stop_stepping()
  local session = Session.new("debug", {})
  stop_at(session, false, function()
    io.stderr:write("breakpoint at ", debugger.describe(session.console), "\n",
      terminal.is_interactive() and "Type :continue to go on, :next to step, or :help.\n" or "")
    return session:run()
  end)
end
