-- What `neap --memory-report` does around a script. The command has the other half.
local private = ...
local at_exit = require "neap.at_exit"
local page = require "neap.memory.page"
local sources = require "neap.memory.sources"
local start_timeline = require "neap.memory.timeline"

-- The script may replace any of these.
local open, stderr = io.open, io.stderr

local function write(path, contents)
  local file = assert(open(path, "w"))
  local _, write_problem = file:write(contents)
  local _, close_problem = file:close()
  assert(not (write_problem or close_problem), write_problem or close_problem)
end

---@param path string
---@param title string
---@return { reach_end: fun(), finish: fun(failure?: string): boolean }
return function(path, title)
  sources.keep()
  sources.remember_file(title)
  local timeline, recording, last = start_timeline(), {}, nil

  ---For the code of an -e option.
  function recording.note_code(code) sources.remember("=(command line)", code) end

  ---Call it while the script's locals are still there to be named.
  function recording.reach_end() last = timeline:trace() end

  ---Writes the page, and says whether it could.
  function recording.finish(failure)
    private.set_observer("timeline", nil)
    local is_written, problem = pcall(function()
      write(path, page { title = title, failure = failure, last = last or timeline:trace(), timeline = timeline })
    end)
    if not is_written then stderr:write(("neap: cannot write the memory report %s: %s\n"):format(path, problem)) end
    return is_written
  end

  at_exit(function(status)
    pcall(recording.reach_end)
    return recording.finish(status ~= 0 and ("exited with status %d"):format(status) or nil)
  end)
  return recording
end
