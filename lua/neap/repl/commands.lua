-- The prompt's short commands. Each returns what to print.
local private = ...
local complete = require "neap.repl.complete"
local debugger = require "neap.repl.debugger"
local neap = require "neap"

local BENCH_SECONDS, BENCH_MIN_ROUNDS, ROUND_SECONDS = 0.5, 3, 0.002

---@class neap.Command
---@field [1] string its name
---@field [2] string what it does
---@field run fun(console: neap.Console, chunk?: function): ...
---@field takes? "CODE"|"VALUE"
---@field applies? fun(console: neap.Console): any
---@field repeats? boolean at an empty line

local function duration(seconds)
  local unit = 1
  while seconds < 1 and unit < 4 do seconds, unit = seconds * 1000, unit + 1 end
  return ("%." .. (seconds < 10 and 2 or seconds < 100 and 1 or 0) .. "f %s"):format(seconds,
    ({ "s", "ms", "us", "ns" })[unit])
end

-- The time, once the GPUs that are in use have finished their work.
local function settled_clock()
  for _, cache in ipairs(private.caches()) do
    if cache.bytes and cache.device ~= "cpu" then neap.cuda.synchronize(cache.device) end
  end
  return neap.clock()
end

local function time(console, chunk)
  local start = settled_clock()
  local results = table.pack(chunk())
  local seconds = settled_clock() - start
  console.print(table.unpack(results, 1, results.n))
  return "time: " .. duration(seconds)
end

-- Rounds grow until the clock's own cost is lost in them. Those that come before only warm up.
local function bench(_, chunk)
  local times, count, spent = {}, 1, 0
  chunk()
  while spent < BENCH_SECONDS or #times < BENCH_MIN_ROUNDS do
    local start = settled_clock()
    for _ = 1, count do chunk() end
    local seconds = settled_clock() - start
    if seconds < ROUND_SECONDS and #times == 0 then
      count = count * 2
    else
      times[#times + 1], spent = seconds / count, spent + seconds
    end
  end
  table.sort(times)
  return ("median %s, best %s, over %d runs"):format(duration(times[(#times + 1) // 2]), duration(times[1]),
    #times * count)
end

local function plotter(kind)
  return function(_, chunk) return neap.plot[kind](chunk()) end
end

local function has_neap(console) return console.scope.has_neap end

local commands = {}

---In the order in which a shortened name is matched.
---@type neap.Command[]
local LIST = {
  { "help", "show this", run = function(console) return commands.overview(console) end },
  { "vars", "list the variables, with their sizes", run = function(console)
    return require "neap.repl.variables"(console.scope)
  end },
  { "memory", "show what made the memory, and what holds it", run = function() return neap.memory.report() end,
    applies = has_neap },
  { "time", "run once, and show the result and the time", takes = "CODE", run = time },
  { "bench", "run for half a second, and show the time for one run", takes = "CODE", run = bench },
  { "plot", "draw a vector, a matrix's columns or named series as lines", takes = "VALUE", run = plotter "line",
    applies = has_neap },
  { "scatter", "draw points, from x and y or an Nx2 matrix", takes = "VALUE", run = plotter "scatter",
    applies = has_neap },
  { "hist", "draw a histogram", takes = "VALUE", run = plotter "histogram",
    applies = has_neap },
  { "image", "draw a matrix, an image or a batch of images", takes = "VALUE", run = plotter "image",
    applies = has_neap },
}
table.move(debugger.COMMANDS, 1, #debugger.COMMANDS, #LIST + 1, LIST)
LIST[#LIST + 1] = { "quit", "leave neap", run = function(console) console.ending = "quit" end,
  applies = function(console) return console.options.can_quit and not console.outer end }

local function applies(command, console) return not command.applies or command.applies(console) end

---@param console neap.Console
---@return table<string, neap.Command> by_name
---@return neap.Command[] in_order
function commands.available(console)
  local by_name, in_order = {}, {}
  for _, command in ipairs(LIST) do
    if applies(command, console) then
      by_name[command[1]], in_order[#in_order + 1] = command, command
    end
  end
  return by_name, in_order
end

---@param console neap.Console
---@param name string or its start
---@return neap.Command?
function commands.find(console, name)
  -- In a frame, `:s` is a step.
  for _, list in ipairs { console.frames and debugger.COMMANDS or {}, LIST } do
    for _, command in ipairs(list) do
      if applies(command, console) and command[1]:sub(1, #name) == name then return command end
    end
  end
end

---@param console neap.Console
---@return string
function commands.overview(console)
  local ready = has_neap(console) and ", with neap, nn, F and optim ready" or ""
  local lines = { ("Type Lua%s. Tab completes, and Ctrl-C stops."):format(ready),
    "  ?NAME          describe a function or a class, or search for a word" }
  for _, command in ipairs(select(2, commands.available(console))) do
    lines[#lines + 1] = ("  :%-13s %s"):format(command[1] .. " " .. (command.takes or ""), command[2])
  end
  lines[#lines + 1] = console.frames and "A first letter is enough, as in pdb. An empty line repeats a step or a :list."
  return table.concat(lines, "\n")
end

---What `?subject` shows. A variable that holds a number, say, does not hide the function of the same name.
---@param console neap.Console
---@param subject string
---@return string
function commands.explain(console, subject)
  if subject == "" then return commands.overview(console) end
  local value = complete.resolve(console.scope, subject)
  local is_described = type(value) == "function" or type(value) == "userdata"
    or type(value) == "table" and (getmetatable(value) or rawequal(value, neap))
  return neap.help(is_described and value or subject)
end

return commands
