-- Completes the path in a string that is being typed.
local private = ...

local paths = {}

local function as_number(byte) return ("\\%03d"):format(byte:byte()) end

-- A name as it must stand between these quotes. No byte of it can command the terminal.
local function escaped(name, quote)
  name = name:gsub("[\\" .. quote .. "]", "\\%0"):gsub("[\0-\31\127]", as_number)
  local is_text = utf8.len(name) and not name:find "\xC2[\x80-\x9F]"
  return is_text and name or (name:gsub("[\128-\255]", as_number))
end

---@param text string what lies before the cursor
---@param first integer where its unfinished string starts
---@return string[] choices each replaces the text from `start` on
---@return integer start
function paths.choices(text, first)
  local opening = text:match("^%[=*%[", first) or text:sub(first, first)
  local closing, is_long = opening:gsub("%[", "]"), #opening > 1
  local start = text:match("^.*/()", first) or first + #opening
  local read_folder = load("return " .. text:sub(first, start - 1) .. closing, "=path", "t", {})
  local folder, prefix, choices = read_folder and read_folder(), text:sub(start), {}
  if not folder then return choices, start end
  local may_list, kinds = pcall(private.list_folder, folder == "" and "." or folder) -- a host may withhold files
  for name, kind in pairs(may_list and kinds or {}) do
    local literal = escaped(name, is_long and "" or opening)
    local is_hidden = name == "." or name == ".." and prefix ~= ".." or prefix == "" and name:sub(1, 1) == "."
    local fits = not is_long or literal == name and not name:find(closing, 1, true)
    if fits and not is_hidden and literal:sub(1, #prefix) == prefix then
      choices[#choices + 1] = kind == "folder" and literal .. "/" or literal
    end
  end
  return choices, start
end

return paths
