-- Runs a Python script of scripts/oracle, whose last argument is the file that it writes, and loads that file.
local neap = require "neap"
local command = require "spec.support.command"

---@param script string
---@param extension string of the file
---@param ... string
---@return table<string, any>? results nothing if the script failed
return function(script, extension, ...)
  local stem = os.tmpname()
  local words, path = { '"${PYTHON:-python3}" -B scripts/oracle/' .. script }, stem .. extension
  for i, word in ipairs { ... } do words[i + 1] = command.quote(word) end
  local results = os.execute(table.concat(words, " ") .. " " .. command.quote(path)) and neap.load(path) or nil
  os.remove(stem)
  os.remove(path)
  return results
end
