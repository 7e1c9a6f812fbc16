-- What `neap` and `neap -i` run. Under another program, require "neap.repl"() gives the prompt without line editing.
local core = require "neap.core"
local Session = require "neap.repl.session"
local terminal = require "neap.terminal"

local function read_script(path)
  local file <close>, problem = io.open(path == "-" and "/dev/stdin" or path, "rb")
  if not file then return nil, "cannot open " .. problem end
  local code, read_problem = file:read "a"
  if not code then return nil, ("cannot read %s: %s"):format(path, read_problem) end
  return (code:gsub("^\xEF\xBB\xBF", ""):gsub("^#[^\n]*", ""))
end

---Runs the code and the script, whose outermost locals stay, and then the prompt.
---@param codes? string[] from -e
---@param path? string
---@param ... string the script's arguments
---@return boolean has_succeeded false if something failed, and no person was there to see it
return function(codes, path, ...)
  terminal.claim "neap.repl"
  local session, script_arguments = Session.new "neap", { ... }
  local console = session.console
  local script, unreadable
  if path then script, unreadable = read_script(path) end
  if unreadable then
    console:fail("neap: " .. unreadable)
    return false
  end

  local function run(code, chunk_name, is_script)
    local chunk, problem = console.scope:compile(code, chunk_name, { is_script = is_script })
    if not chunk then return console:fail(problem --[[@as string]]) end
    return console:protect(function() chunk(table.unpack(is_script and script_arguments or {})) end)
  end
  session:run(function()
    if terminal.is_interactive() then
      io.stderr:write("neap ", core.version, ". Type ?NAME for help, :help for commands, and Ctrl-D to leave.\n")
    end
    for _, code in ipairs(codes or {}) do
      if run(code, "=(command line)") == "failed" then return end
    end
    if script then run(script, path == "-" and "=stdin" or "@" .. path, true) end
  end)
  return terminal.is_interactive() or not session.has_failed
end
