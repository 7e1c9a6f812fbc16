-- A checkpoint in several files, whose index.json says which file holds each tensor.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"

local show = arguments.show

local shards = {}

---@param path string
---@return boolean
function shards.is_index(path) return path:lower():find "%.json$" ~= nil end

local function refuse(path, format, ...) arguments.fail("load: cannot read %s: %s", path, format:format(...)) end

-- Only the name is judged. Links are the folder's own, and a Hugging Face cache has nothing else.
local function stays_inside(file)
  return file:find "^[^/]" and not file:find "\0" and not ("/" .. file .. "/"):find("/../", 1, true)
end

-- The shards' files in order, and the sorted names that each must hold.
local function read_index(path)
  local index = private.read_exact_json(path)
  local weight_map = type(index) == "table" and index.weight_map ---@type any
  if type(weight_map) ~= "table" or type(next(weight_map)) ~= "string" then
    refuse(path, "it has no weight_map of tensors and their files, so it is no checkpoint's index; " ..
      "neap.io.read_json reads other JSON")
  end
  local names, files, names_in = {}, {}, {}
  for name in pairs(weight_map) do names[#names + 1] = name end
  table.sort(names)
  for _, name in ipairs(names) do
    local file = weight_map[name]
    if type(file) ~= "string" then refuse(path, "its weight_map gives %s no file's name", show(name)) end
    if not names_in[file] then
      if not stays_inside(file) then refuse(path, "the shard %s is not a file inside its folder", show(file)) end
      if shards.is_index(file) then refuse(path, "the shard %s is another index", show(file)) end
      files[#files + 1], names_in[file] = file, {}
    end
    table.insert(names_in[file], name)
  end
  table.sort(files)
  return files, names_in
end

---Every shard's tensors in one table.
---@param path string the index's
---@param load_shard fun(path: string): any
---@return table<string, any>
function shards.load(path, load_shard)
  local files, names_in = read_index(path)
  local folder, tensors, file_of = path:match "^.*/" or "", {}, {}
  for _, file in ipairs(files) do
    local shard = load_shard(folder .. file)
    if type(shard) ~= "table" then refuse(path, "the shard %s is not a table of tensors by name", show(file)) end
    for name, tensor in pairs(shard) do
      if type(name) ~= "string" or not core.is_tensor(tensor) then
        refuse(path, "the shard %s is not a table of tensors by name: %s is %s", show(file), show(name), show(tensor))
      elseif file_of[name] then
        refuse(path, "%s is in both %s and %s", show(name), show(file_of[name]), show(file))
      end
      tensors[name], file_of[name] = tensor, file
    end
    for _, name in ipairs(names_in[file]) do
      if file_of[name] ~= file then refuse(path, "the shard %s lacks %s", show(file), show(name)) end
    end
  end
  return tensors
end

return shards
