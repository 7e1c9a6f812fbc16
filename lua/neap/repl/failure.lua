-- The frames of the last error, which :debug opens. They are kept only until the next entry that runs code, or until
-- memory runs short: src/binding/failures.c shares the table, and empties it for the collector.
local private = ...
local core = require "neap.core"
local Frame = require "neap.repl.frame"
local holders = require "neap.memory.holders"

local OBSERVER, PENDING, KEPT = 1, 2, 3
local MAX_COMPARED_BYTES = 100 -- a message may be cut short on its way

local slots = private.failures

local failure = {}

local function has_cause(problem, cause)
  if type(cause) ~= "string" then return cause == nil or rawequal(problem, cause) end
  return type(problem) == "string" and problem:find(cause:match "^%C*":sub(1, MAX_COMPARED_BYTES), 1, true) ~= nil
end

-- An error that has been caught and raised again has lost frames, and the first sight of it is the better one.
local function is_raised_again(earlier, problem, frames)
  local origin, here = earlier.frames[1], frames[1]
  if #frames >= #earlier.frames or not has_cause(problem, earlier.problem) then return false end
  return not (here and here.info.func == origin.info.func and here.info.currentline == origin.info.currentline)
end

local function observe(problem, thread)
  local earlier, frames = slots[PENDING], Frame.stack { thread = thread, above = failure.catch, is_over = true }
  if earlier and is_raised_again(earlier, problem, frames) then return earlier.frames end
  slots[PENDING], holders.failed_frames[frames] = { problem = problem, frames = frames }, true
  return frames
end

---Runs `fn` through `call`, which is like xpcall.
---@param call fun(fn: function, handler: function): boolean, any
---@param fn function
---@param describe fun(problem: any): string
---@return string? message nil if it has succeeded
---@return neap.Frame[] frames of the error, innermost first
function failure.catch(call, fn, describe)
  local outer, frames = slots[OBSERVER], {}
  slots[OBSERVER] = observe
  local has_succeeded, message = call(fn, function(problem)
    private.stop_stepping()
    local is_seen, seen = pcall(observe, problem) -- the stack may be full
    frames = is_seen and seen or {}
    return describe(problem)
  end)
  private.stop_stepping()
  slots[OBSERVER], slots[PENDING] = outer, false
  return not has_succeeded and tostring(message) or nil, frames
end

---@param owner table the only one that gets them back
---@param frames neap.Frame[]
function failure.keep(owner, frames)
  slots[KEPT] = frames[1] and setmetatable({ [owner] = frames }, { __mode = "k" }) or false
end

---@param owner table
---@return neap.Frame[]?
function failure.kept_for(owner) return slots[KEPT] and slots[KEPT][owner] or nil end

function failure.release()
  if not slots[KEPT] then return end
  slots[KEPT] = false
  core.memory.collect()
end

return failure
