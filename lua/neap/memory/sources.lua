-- The text of the lines that sites name. Where that is in doubt, there is none.
local private = ...
local markup = require "neap.markup"

local MAX_LINES, MAX_BYTES = 100000, 160

local sources = {}

---@type table<string, table<integer, string|false>>? by chunk and line; false where chunks of one name differ
local remembered
local remembered_lines = 0

---@param code string
---@return fun(): string?
local function lines_in(code)
  return (code:gsub("^\xEF\xBB\xBF", ""):gsub("\r\n?", "\n") .. "\n"):gmatch "([^\n]*)\n"
end

local function shown(line) return markup.one_line(line:sub(line:find "[^ \t]" or #line + 1), MAX_BYTES) end

---From now on, the lines that run can be shown.
function sources.keep()
  private.keep_origins()
  remembered = remembered or {}
end

---For code that Lua knows only by a name, such as an entry at the prompt.
---@param chunk_name string
---@param code string
---@param first_line? integer
function sources.remember(chunk_name, code, first_line)
  if not remembered then return end
  if remembered_lines > MAX_LINES then remembered, remembered_lines = {}, 0 end
  local lines, number = remembered[chunk_name] or {}, first_line or 1
  remembered[chunk_name] = lines
  for line in lines_in(code) do
    local text = shown(line)
    if text ~= "" then lines[number] = (lines[number] == nil or lines[number] == text) and text end
    number, remembered_lines = number + 1, remembered_lines + 1
  end
end

---@param path string
---@return string? code
local function read(path)
  local is_read, code = pcall(private.read_unchanged, path)
  return is_read and code and not code:find "^\27" and code or nil
end

---Keeps a file's text as it is now, so that it can be edited while it runs.
---@param path string
function sources.remember_file(path)
  local code = read(path)
  if code then sources.remember("@" .. path, code) end
end

---@return fun(site: string): string? text for one report, since files may change afterwards
function sources.reader()
  local files = {}
  return function(site)
    local chunk_name, number, text = private.origin_of(site)
    if not chunk_name then return text and shown(text) end
    if remembered and remembered[chunk_name] then return remembered[chunk_name][number] or nil end
    if not files[chunk_name] then
      local lines, code = {}, chunk_name:find "^@" and read(chunk_name:sub(2))
      for line in lines_in(code or "") do lines[#lines + 1] = line end
      files[chunk_name] = lines
    end
    text = files[chunk_name][number]
    return text and text ~= "" and shown(text) or nil
  end
end

return sources
