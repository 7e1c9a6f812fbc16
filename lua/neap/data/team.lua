-- A loader's side of its workers. Results come back in the order in which their jobs were sent.
local private = ...
local arguments = require "neap.arguments"
local copy = require "neap.data.copy"
local core = require "neap.core"
local libraries = require "neap.data.libraries"
local find_names = require("neap.data.names").find

local workers = private.workers

---@class neap.Team
---@field threads any
---@field count integer
---@field timeout number
---@field sent integer
---@field received integer
---@field senders table<integer, integer> the worker that each awaited result comes from
local Team = {}
Team.__index = Team

local teams = {}

local running = setmetatable({}, { __mode = "k" })
-- By loader, and not in it, since a dataset may lead to its loader and threads cannot be copied.
local resting = setmetatable({}, { __mode = "k" })
local JOB_NAMES = { of = { [_G] = "_G\0" }, modules = {}, is_native = {}, changes = {} }

---@param job neap.Job
---@param turn integer jobs with one turn go to one worker
function Team:send(job, turn)
  local number = (turn - 1) % self.count + 1
  workers.send(self.threads, number, (copy.pack(job, JOB_NAMES)))
  self.sent = self.sent + 1
  self.senders[self.sent] = number
end

---@return integer
function Team:awaited() return self.sent - self.received end

---The oldest job's packed results, or nil and its error.
---@return table?
---@return any
function Team:receive()
  local number, start = self.senders[self.received + 1], core.clock()
  local reply = workers.receive(self.threads, number)
  while not reply do
    if self.timeout > 0 and core.clock() - start > self.timeout then
      return nil, ("worker %d made no batch in %g seconds"):format(number, self.timeout)
    end
    reply = workers.receive(self.threads, number)
  end
  self.received = self.received + 1
  self.senders[self.received] = nil
  reply = copy.unpack(reply)
  if type(reply.error) == "string" then return nil, ("in worker %d, %s"):format(number, reply.error) end
  return reply.batch, reply.error
end

function Team:stop()
  running[self] = nil
  workers.stop(self.threads)
end

---Keeps the workers for the loader's next epoch.
---@param loader table
function Team:rest(loader)
  teams.dismiss(loader)
  for number = 1, self.count do workers.send(self.threads, number, (copy.pack({ rests = true }, JOB_NAMES))) end
  resting[loader] = self
end

---Ends the workers that a loader has kept.
---@param loader table
function teams.dismiss(loader)
  if resting[loader] then resting[loader]:stop() end
  resting[loader] = nil
end

-- Discards what a loop that was left early did not take. False if that went wrong.
local function drain(team)
  while team:awaited() > 0 do
    if not team:receive() then return false end
  end
  return true
end

---The loader's resting workers if they have the source as it is now, and otherwise new ones.
---@param loader table
---@param source neap.Source
---@param count integer
---@param pins boolean
---@return neap.Team
function teams.hire(loader, source, count, pins)
  local names = find_names()
  local kept_out = copy.kept_out(names)
  local snapshot <close> = workers.snapshot(kept_out)
  local setup, obstacle = copy.pack(source, names, snapshot, kept_out)
  if not setup then return arguments.fail("DataLoader: %s", obstacle) --[[@as any]] end
  local survey, middle = assert(copy.pack(libraries.survey(), names)), #setup + 1
  table.move(survey, 1, #survey, middle, setup)
  setup[#setup + 1] = middle

  local team = resting[loader]
  if team then
    resting[loader], team.timeout = nil, loader.timeout
    if workers.is_current(count, setup, pins, snapshot, team.threads) and drain(team) then return team end
    team:stop()
  end
  -- Lua does not know what an abandoned iterator's or loader's threads cost, so they must not wait for its collector.
  if next(running) then core.memory.collect() end
  team = {
    threads = workers.start(count, setup, pins, snapshot), count = count, timeout = loader.timeout, sent = 0,
    received = 0, senders = {},
  }
  running[team] = true
  return setmetatable(team, Team)
end

return teams
