-- The prompt's behaviour, with no terminal: it gathers lines into entries, runs each, and hands on what comes of it.
local private = ...
local commands = require "neap.repl.commands"
local complete = require "neap.repl.complete"
local core = require "neap.core"
local debugger = require "neap.repl.debugger"
local failure = require "neap.repl.failure"
local listing = require "neap.repl.listing"
local Scope = require "neap.repl.scope"
local show = require "neap.repl.show"
local source = require "neap.repl.source"
local sources = require "neap.memory.sources"
local syntax = require "neap.repl.syntax"
local terminal = require "neap.terminal"

local MAX_TRACED = 12 -- frames
local LONG_ENTRY_LINES = 100 -- from here on, compiling after each line would take quadratic time
local BARE_COMMANDS = { exit = "quit", quit = "quit", help = "help" }
local BARE_IN_FRAMES = syntax.set_of "c continue d down h l list n next q r return s step u up w where"

---@class neap.ConsoleOptions
---@field output fun(text: string) takes what an entry or a command shows, with no last newline
---@field failure fun(text: string) takes an error with its trace
---@field values? fun(...: any): boolean? sees the values first, and returns true if it has shown them itself
---@field entered? fun(text: string) takes each whole entry before it runs
---@field call? fun(fn: function, handler: function): boolean, any stands for xpcall around whatever runs
---@field width? fun(): integer in columns, 80 by default
---@field name? string of the chunks, as errors give it; "stdin" by default
---@field lines? neap.Lines consoles that share this number their lines throughout
---@field environment? table stands for the globals
---@field frames? neap.Frame[] at a breakpoint
---@field can_quit? boolean whether there is a :quit, which only sets `ending`

---@class neap.Entry
---@field first_line integer
---@field prefix string the command as it was typed
---@field code string all that follows it
---@field command? neap.Command|false false if there is none of that name
---@field subject? string what follows `?`
---@field has_code boolean
---@field is_open fun(code: string): boolean

---@alias neap.ConsoleStatus "done"|"more"|"failed"

---@alias neap.Ending "step"|"next"|"return"|"continue"|"finish"|"quit"|"end of input"

---@class neap.Console
---@field options neap.ConsoleOptions
---@field scope neap.Scope
---@field lines neap.Lines
---@field is_trusted boolean whether :debug may open frames that were not typed here
---@field print fun(...: any) shows values as an entry's
---@field pending? neap.Entry one that wants more lines
---@field frames? neap.Frame[]
---@field level integer the frame in use
---@field outer? { scope: neap.Scope, frames: neap.Frame[]?, level: integer } what :debug has set aside
---@field last_command? neap.Command if the last entry was one
---@field next_listed? integer
---@field ending? neap.Ending
local Console = {}
Console.__index = Console

---@param options neap.ConsoleOptions
---@return neap.Console
function Console.new(options)
  local self = setmetatable({ options = options, scope = Scope.new(options.environment), frames = options.frames,
    level = 1, lines = options.lines or { count = 0 } }, Console)
  self.scope.frame = options.frames and options.frames[1]
  self.is_trusted = debugger.is_trusted(self.scope.environment)
  -- Only under the neap command: a host's libraries stay as they are.
  local library = private.watches_by_default and not options.frames and rawget(_G, "coroutine")
  if type(library) == "table" then private.watch_coroutines(library) end
  terminal.watch_subprocesses()
  function self.print(...)
    if select("#", ...) == 0 or options.values and options.values(...) then return end
    options.output(show.values(options.width and options.width() or 80, ...))
  end
  return self
end

local function chunk_name_of(self) return "=" .. (self.options.name or "stdin") end

---@param message string
---@return neap.ConsoleStatus
function Console:fail(message)
  self.options.failure(message)
  return "failed"
end

local function error_text(problem)
  local is_shown, text = pcall(show.values, 80, problem)
  return is_shown and text or "an error that cannot be shown"
end

local function trace(frames)
  local calls = {}
  for level = 1, math.min(#frames, MAX_TRACED) do calls[level] = "\n  at " .. frames[level].title end
  return #frames > 1 and table.concat(calls) .. (#frames > MAX_TRACED and "\n  ..." or "") or ""
end

-- Its frames are in no variable by the time of the collection.
local function attempt(self, fn)
  local message, frames = failure.catch(self.options.call or xpcall, fn, error_text)
  if message and frames[1] and not self.outer then failure.keep(self, frames) end
  return message and message .. trace(frames)
end

---Runs `fn`, and reports its error.
---@param fn function
---@return neap.ConsoleStatus
function Console:protect(fn)
  local message = attempt(self, fn)
  if not message then return "done" end
  self:fail(message)
  core.memory.collect()
  return "failed"
end

-- A variable wins over a command with no colon, though Lua's own `next` does not.
local function bare_command(self, word)
  local name = BARE_COMMANDS[word] or self.frames and BARE_IN_FRAMES[word] and word
  local is_variable = name and self.scope:variables()[word] and not rawequal(self.scope:get(word), next)
  return name and not is_variable and commands.find(self, name) or nil
end

---@param text string
---@param first_line integer
---@return neap.Entry
function Console:entry_of(text, first_line)
  local subject = text:match "^%s*%?%s*(.-)%s*$"
  local word, name, code = text:match "^%s*(%a+)%s*$", text:match "^%s*:(%a+)(.*)"
  local command
  if name then
    command = commands.find(self, name) or false
  elseif word then
    command = bare_command(self, word)
    code = command and ""
  end
  code = code or text
  local has_code = command == nil and not subject or command and command.takes and code:find "%S"
  return { first_line = first_line, prefix = text:sub(1, #text - #code), code = code, command = command,
    subject = subject, has_code = not not has_code, is_open = syntax.nesting() }
end

---@param entry neap.Entry
---@param code? string its code as it must be compiled, if that is known
---@return neap.ConsoleStatus
function Console:evaluate(entry, code)
  code = code or source.of(entry.code) or source.likely(entry.code)
  sources.remember(chunk_name_of(self), entry.code, entry.first_line)
  local chunk, problem = self.scope:compile(code, chunk_name_of(self), { first_line = entry.first_line })
  if not chunk then return self:fail(problem --[[@as string]]) end
  if not self.outer then failure.release() end
  local frame, command = self.scope.frame, entry.command
  local run = frame and function() return chunk(frame:varargs()) end or chunk
  return self:protect(function()
    if command then self.print(command.run(self, run)) else self.print(run()) end
  end)
end

---@param entry neap.Entry
---@param code? string as for `evaluate`
---@return neap.ConsoleStatus
function Console:act(entry, code)
  local text = entry.prefix .. entry.code
  if self.options.entered then self.options.entered(text) end
  listing.remember(self.lines, chunk_name_of(self), entry.first_line, text)
  local status = self:dispatch(entry, code)
  self.last_command = entry.command or nil
  return status
end

---@param entry neap.Entry
---@param code? string as for `evaluate`
---@return neap.ConsoleStatus
function Console:dispatch(entry, code)
  local command, subject = entry.command, entry.subject
  if entry.has_code then return self:evaluate(entry, code) end
  if subject or command and command[1] == "help" then
    return self:protect(function() self.print(commands.explain(self, subject or entry.code:match "^%s*(.-)%s*$")) end)
  elseif not command then
    return self:fail(("there is no command %s; :help lists them"):format(entry.prefix:match ":%a+"))
  elseif command.takes or entry.code:find "%S" then
    return self:fail(("usage: :%s%s"):format(command[1], command.takes and " " .. command.takes or ""))
  end
  return self:protect(function() self.print(command.run(self)) end)
end

---Adds a line to the entry that is under way, if any.
---@param entry? neap.Entry
---@param text string
---@param number integer the line's
---@return neap.Entry? entry nil for a blank line on its own
---@return boolean? wants_more
function Console:gather(entry, text, number)
  if entry then
    entry.code = entry.code .. "\n" .. text
  elseif text:find "%S" then
    entry = self:entry_of(text, number)
  end
  if not (entry and entry.has_code) then return entry end
  local is_long = number - entry.first_line > LONG_ENTRY_LINES
  return entry, is_long and entry.is_open(entry.code) or select(2, source.of(entry.code))
end

local function lines_in(text) return 1 + select(2, text:gsub("\n", "")) end

---@param text string
---@return string
function Console:cleaned(text)
  if self.lines.count == 0 then text = text:gsub("^\xEF\xBB\xBF", ""):gsub("^#![^\n]*", "") end
  return (text:gsub("\r\n", "\n"):gsub("\r$", ""))
end

---Takes a line, and acts once an entry is whole, or wrong. Several lines are one entry if they make whole code, and
---are otherwise taken in turn until one fails.
---@param text string
---@return neap.ConsoleStatus
function Console:feed(text)
  text = self:cleaned(text)
  local status, last = "done", self.last_command
  if last and last.repeats and not self.pending and not text:find "%S" then text = ":" .. last[1] end
  for part in text:gmatch(text:find "\n" and source.of(text) and ".+" or "[^\n]*") do
    local entry, wants_more = self:gather(self.pending, part, self.lines.count + 1)
    self.lines.count = self.lines.count + lines_in(part)
    self.pending = wants_more and entry or nil
    status = wants_more and "more" or entry and self:act(entry) or "done"
    if status == "failed" or self.ending then break end
  end
  return status
end

---Drops the entry that wants more lines.
function Console:cancel() self.pending = nil end

---No more lines will come, so the entry that wants them fails.
---@return neap.ConsoleStatus
function Console:flush()
  local entry = self.pending
  self.pending = nil
  return entry and self:act(entry) or "done"
end

-- A cell that is no Lua as a whole may still be a series of right entries, such as code and then a command.
local function entries_in(self, cell, number)
  local entries, open = {}, nil
  for line in cell:gmatch "[^\n]*" do
    local entry, wants_more = self:gather(open, line, number)
    open, number = wants_more and entry or nil, number + 1
    if entry and not open then
      if entry.command == false or entry.has_code and not source.of(entry.code) then return nil end
      entries[#entries + 1] = entry
    end
  end
  return not open and entries or nil, open ~= nil
end

---@return neap.Entry[] entries
---@return string? code of the only one, as it must be compiled
---@return "complete"|"incomplete"|"invalid" state
local function read_cell(self, cell, first_line)
  local entry = self:entry_of(cell, first_line)
  local code, wants_more
  if entry.has_code then code, wants_more = source.of_cell(entry.code) end
  if code then return { entry }, code, "complete" end
  local entries, is_open = entries_in(self, cell, first_line)
  if entries then return entries, nil, "complete" end
  return { entry }, nil, (wants_more or is_open) and "incomplete" or "invalid"
end

---Runs a whole cell, and shows the value of its last expression. Nothing runs if its syntax is wrong.
---@param cell string
---@return neap.ConsoleStatus status never "more"
function Console:run(cell)
  cell = self:cleaned(cell)
  local entries, code = read_cell(self, cell, self.lines.count + 1)
  self.lines.count, self.pending = self.lines.count + lines_in(cell), nil
  for _, entry in ipairs(entries) do
    if self:act(entry, code) == "failed" then return "failed" end
    if self.ending then break end
  end
  return "done"
end

---Whether a cell is ready to run.
---@param cell string
---@return "complete"|"incomplete"|"invalid"
function Console:state_of(cell) return (select(3, read_cell(self, self:cleaned(cell), 1))) end

---@param text string what lies before the cursor
---@return string[] choices sorted; each replaces the text from `start` on
---@return integer start
---@return boolean? is_argument they are paths or a call's keywords, and not mere names
function Console:complete(text)
  local earlier = self.pending and self.pending.code .. "\n" or ""
  local choices, start, is_argument = complete.choices(self.scope, earlier .. text, (commands.available(self)))
  if start <= #earlier then return {}, #text + 1 end
  return choices, start - #earlier, is_argument
end

return Console
