-- A notebook's cells, on the prompt's console. Each function of the result takes a request's content, and returns its
-- reply's.
local kernel = ...
local commands = require "neap.repl.commands"
local complete = require "neap.repl.complete"
local Console = require "neap.repl.console"
local core = require "neap.core"
local markup = require "neap.markup"
local neap = require "neap"
local rich = require "neap.rich"
local Session = require "neap.repl.session"
local show = require "neap.repl.show"
local terminal = require "neap.terminal"

local BAR_SECONDS = 0.09 -- just under the time between a bar's own draws
local MAX_QUOTED_BYTES, MAX_INSPECTED_BYTES = 200, 2000
local BOLD, PLAIN = "\27[1m", "\27[0m"
local BAR = '<pre style="margin: 2px 0"><progress max="1000" value="%d" style="width: 16em; vertical-align: middle">'
  .. "</progress> %s</pre>"

local LIST = {}
local function list(items) return setmetatable(items, LIST) end

---@type string[] the code of each numbered cell
local history = {}

---@type string?, table<string, string>[]? the running cell's error, and the results that an expression keeps back
local failure, kept_results

-- Output

---@param value any
---@return table<string, string>? data by MIME type, if it is a drawing or a report
local function rich_data(value)
  local bundle = rich.find(value)
  if not bundle then return nil end
  local data = { ["text/plain"] = value }
  for kind, bytes in pairs(bundle) do data[kind] = kind == "image/png" and kernel.base64(bytes) or bytes end
  return data
end

local function has_drawing(values)
  for i = 1, values.n do
    if rich.find(values[i]) then return true end
  end
  return false
end

local function show_result(data)
  if kernel.is_interrupted() then return end
  if kept_results then return table.insert(kept_results, data) end
  kernel.publish("execute_result", { execution_count = #history, data = data, metadata = {} })
end

local function show_special_results(...)
  local values = table.pack(...)
  if values.n == 1 and (rawequal(..., io.stdout) or rawequal(..., io.stderr)) then return true end -- from a write
  if not has_drawing(values) then return false end
  for i = 1, values.n do
    show_result(rich_data(values[i]) or { ["text/plain"] = show.values(terminal.size(), values[i]) })
  end
  return true
end

local plain_print = _G.print

local function print_with_drawings(...)
  local values, first = table.pack(...), 1
  if not has_drawing(values) then return plain_print(...) end
  for i = 1, values.n + 1 do
    local data = rich_data(values[i])
    if (data or i > values.n) and first < i then plain_print(table.unpack(values, first, i - 1)) end
    if data then
      kernel.publish("display_data", { data = data, metadata = {} })
      first = i + 1
    end
  end
end

-- Each depth of nested loops has one row, so an inner loop's many bars take turns in it.
---@type { id: string, bar?: table, content?: table, next_draw: number, is_shown?: boolean }[]
local rows = {}

local function send_row(row)
  if not row.content then return end
  kernel.publish(row.is_shown and "update_display_data" or "display_data", row.content)
  row.content, row.is_shown, row.next_draw = nil, true, neap.clock() + BAR_SECONDS
end

local function end_rows()
  for _, row in ipairs(rows) do send_row(row) end
  rows = {}
end

local function row_of(bar)
  local free
  for _, row in ipairs(rows) do
    if row.bar == bar then return row end
    free = free or not row.bar and row
  end
  if free then return free end
  rows[#rows + 1] = { id = kernel.unique(), next_draw = 0 }
  return rows[#rows]
end

local function draw_bar(bar, line, share, is_over)
  local row = row_of(bar)
  local html = BAR:format(math.floor(1000 * share), markup.escape(line))
  row.bar = not is_over and bar or nil
  row.content = { data = { ["text/plain"] = line, ["text/html"] = html }, metadata = {},
    transient = { display_id = row.id } }
  if is_over and row == rows[1] then
    end_rows()
  elseif neap.clock() >= row.next_draw then
    send_row(row)
  end
end

-- Running

local console = Console.new {
  output = function(text) show_result { ["text/plain"] = text } end,
  lines = { count = 0, entries = Session.entries },
  values = show_special_results,
  failure = function(text) failure = text end,
  call = function(fn, handler)
    return terminal.call(true, function()
      if kernel.is_interrupted() then error("interrupted", 0) end -- the call forgets what came before it
      return fn()
    end, handler)
  end,
  width = function() return (terminal.size()) end,
}

---@return string? failure
local function run(code, name)
  console.options.name, console.lines.count = name, 0
  failure, Session.skips_breakpoints = nil, false
  console:run(code)
  end_rows()
  if failure and kernel.has_refused_input() then
    return (failure:gsub("interrupted", "read: this front end takes no input", 1))
  end
  return failure
end

---The code at the place that a line of an error starts with, such as `cell 3:2`.
---@return string?
local function code_at(line)
  local cell, number = line:match "^%s*a?t? ?(cell %d+):(%d+)"
  local entries, place = cell and Session.entries["=" .. cell], tonumber(number)
  local code = entries and entries[place] and entries[place][place]
  return code and #code <= MAX_QUOTED_BYTES and code:match "%S.*%S" or nil
end

local function error_content(text)
  local lines = {}
  local message, trace = text:match "^(.-)\n(  at .*)"
  message = message or text
  lines[1] = BOLD .. message .. PLAIN
  if not trace and code_at(message) then lines[2] = "    " .. code_at(message) end
  local previous
  for line in (trace or ""):gmatch "[^\n]+" do
    local code = line ~= previous and code_at(line)
    lines[#lines + 1], previous = line, line
    if code then lines[#lines + 1] = "    " .. code end
  end
  return { ename = message:find "interrupted$" and "Interrupted" or "Error", evalue = message, traceback = list(lines) }
end

local function evaluated(expression)
  kept_results = {}
  local problem, results = run(tostring(expression), "expression"), kept_results
  kept_results = nil
  local reply = problem and error_content(problem) or { data = results[1] or {}, metadata = {} }
  reply.status = problem and "error" or "ok"
  return reply
end

---@return string
local function code_in(request)
  if type(request.code) ~= "string" then error("the request has no code", 0) end
  return request.code
end

local cells = {}

function cells.execute_request(request)
  local code, is_numbered = code_in(request), request.store_history ~= false and not request.silent
  if is_numbered then history[#history + 1] = code end
  kept_results = nil
  kernel.publish("execute_input", { code = code, execution_count = #history })
  local problem = run(code, is_numbered and "cell " .. #history or "input")
  local reply = problem and error_content(problem) or { payload = list {}, user_expressions = {} }
  if problem then
    kernel.publish("error", reply)
  elseif type(request.user_expressions) == "table" then
    for name, expression in pairs(request.user_expressions) do reply.user_expressions[name] = evaluated(expression) end
  end
  reply.status, reply.execution_count = problem and "error" or "ok", #history
  return reply
end

function cells.abort() return { status = "aborted", execution_count = #history } end

-- Editing

---The code on each side of the cursor, which counts code points.
---@return string before
---@return string after
local function split_at_cursor(request)
  local code = code_in(request)
  local cursor = math.type(request.cursor_pos) and math.min(math.max(request.cursor_pos, 0), #code) or #code
  local place = utf8.offset(code, cursor + 1) or #code + 1
  return code:sub(1, place - 1), code:sub(place)
end

function cells.complete_request(request)
  local before = split_at_cursor(request)
  local choices, start = console:complete(before)
  return { status = "ok", matches = list(choices), cursor_start = utf8.len(before, 1, start - 1),
    cursor_end = utf8.len(before), metadata = {} }
end

local function path_ending(text) return (text:reverse():match "^%s*([%w_.:%[%]]*)":reverse():match "[%a_:].*") end

---@param path? string
---@return string?
local function description(path)
  if not path then return nil end
  local value = complete.resolve(console.scope, path)
  if value == nil then -- a method of something that only running would give
    local name = path:match ":([%w_]+)$"
    return name and core.internal.methods[name] and neap.help(core.internal.methods[name])
  end
  if neap.is_tensor(value) or type(value) ~= "function" and type(value) ~= "table" and type(value) ~= "userdata" then
    return show.brief(value)
  end
  return commands.explain(console, path)
end

-- The name at the cursor, or else the function whose arguments it is among.
function cells.inspect_request(request)
  local before, after = split_at_cursor(request)
  before = before:sub(-MAX_INSPECTED_BYTES)
  local text = description(path_ending(before .. after:match "^[%w_]*"))
  if not text then text = description(path_ending(before:gsub("%b()", ""):match "^(.*)%(" or "")) end
  return { status = "ok", found = text ~= nil, data = { ["text/plain"] = text }, metadata = {} }
end

function cells.is_complete_request(request)
  local state = console:state_of(code_in(request))
  return { status = state, indent = state == "incomplete" and "  " or nil }
end

-- Its parts are found in turn, where a Lua pattern could take exponential time.
local function matches_glob(code, glob)
  local place, parts = 1, {}
  for part in glob:gmatch "[^*]*" do
    parts[#parts + 1] = part:gsub("%p", function(mark) return mark == "?" and "." or "%" .. mark end)
  end
  for i, part in ipairs(parts) do
    local _, last = code:find((i == 1 and "^" or "") .. part .. (i == #parts and "$" or ""), place)
    if not last then return false end
    place = last + 1
  end
  return true
end

function cells.history_request(request)
  local kind, found, latest = request.hist_access_type, {}, {}
  for number, code in ipairs(history) do latest[code] = number end
  for number, code in ipairs(history) do
    local is_wanted = kind == "tail"
      or kind == "range" and (request.session or 0) >= 0 and number >= (request.start or 1)
        and number < (request.stop or math.huge)
      or kind == "search" and matches_glob(code, request.pattern or "*")
        and (not request.unique or latest[code] == number)
    found[#found + 1] = is_wanted and list { 1, number, request.output and list { code, "" } or code } or nil
  end
  local first = kind ~= "range" and request.n and math.max(#found - request.n, 0) + 1 or 1
  return { status = "ok", history = list(table.move(found, first, #found, 1, {})) }
end

-- What differs from a terminal

rich.listen()
rich.draw_bar = draw_bar
terminal.replace_print(print_with_drawings)
terminal.read = kernel.ask -- for breakpoints
os.exit = kernel.exit -- luacheck: ignore 122

return cells
