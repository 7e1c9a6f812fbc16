-- The lines of source that a breakpoint and :debug show: from a file, or as they were typed at the prompt.

local MAX_TYPED_LINES = 10000

local listing = {}

---@class neap.Lines
---@field count integer
---@field entries? table<string, table<integer, string>[]> by chunk name and recent line, all the lines of its entry

---@param typed neap.Lines
---@param chunk_name string
---@param first_line integer
---@param text string
function listing.remember(typed, chunk_name, first_line, text)
  typed.entries = typed.entries or {}
  local entries, number, entry = typed.entries[chunk_name] or {}, first_line, {}
  typed.entries[chunk_name] = entries
  for line in text:gmatch "[^\n]*" do
    entry[number] = line
    entries[number], entries[number - MAX_TYPED_LINES] = entry, nil
    number = number + 1
  end
end

---@param console neap.Console
---@param frame neap.Frame
---@return table<integer, string>[]? entries of the frame's chunk, if that was typed at this console
function listing.typed(console, frame) return (console.lines.entries or {})[frame.info.source] end

local function file_lines(path, first, last)
  local may_open, opened = pcall(function() return io.open(path) end) -- a host may withhold files
  local file <close> = may_open and opened or nil
  local lines = {}
  for number = 1, last do
    local text = file and file:read "l"
    if not text then break end
    if number >= first then lines[number] = number == 1 and text:gsub("^\xEF\xBB\xBF", "") or text end
  end
  return lines
end

---Those of a frame's lines that can be found, with an arrow at the one where it stands.
---@param console neap.Console
---@param frame neap.Frame
---@param first integer
---@param last integer
---@return string[]
function listing.lines(console, frame, first, last)
  local source, shown = frame.info.source, {}
  local texts = source:sub(1, 1) == "@" and file_lines(source:sub(2), first, last)
    or (listing.typed(console, frame) or {})[frame.info.currentline] or {}
  for number = first, last do
    local text = texts[number] and texts[number]:gsub("\r$", ""):gsub("%c", " ")
    shown[#shown + 1] = text and ("%s%4d  %s"):format(number == frame.info.currentline and "->" or "  ", number, text)
  end
  return shown
end

return listing
