-- Reads a model's folder, as downloaded from the Hugging Face Hub. Its errors are bare messages for the user.
local neap = require "neap"

local pretrained = {}

---@class examples.Source where a model comes from
---@field repository string
---@field files string[] those that the model needs
---@field extras? string[] those that it reads if they are there

---@class examples.Folder
---@field path string
---@field config table<string, any>
local Folder = {}
Folder.__index = Folder

local IS_A_FILE = 20 -- ENOTDIR
local WEIGHTS_FILES = {
  "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
}

local function fail(format, ...) error(format:format(...), 0) end

local function find(path)
  local file <close>, problem, code = io.open(path)
  return file ~= nil, problem, code
end

-- Text is marked as such, or "16" would look like the number.
local function describe(value)
  if type(value) == "string" then return ("the text '%s'"):format(value) end
  return value == nil and "missing" or type(value) == "table" and "another list or object" or tostring(value)
end

local function download_command(source)
  local names = table.concat(source.files, " ") .. (source.extras and " " .. table.concat(source.extras, " ") or "")
  return ("hf download %s %s --local-dir DIR"):format(source.repository, names)
end

---A folder, whatever it holds.
---@param path string
---@return examples.Folder
function pretrained.folder(path) return setmetatable({ path = path }, Folder) end

---Opens a folder whose config.json has this value at this key, and which has all of the source's files.
---@param path string?
---@param source examples.Source
---@param key string
---@param kind string
---@return examples.Folder
function pretrained.open(path, source, key, kind)
  local function refuse(format, ...)
    fail("%s. To get the model, run:\n  %s", format:format(...), download_command(source))
  end
  if not path then refuse "it needs --model DIR" end
  local is_folder, problem, code = find(path .. "/.")
  if code == IS_A_FILE then fail("'%s' is a file, and the model is the folder that has config.json", path) end
  if not is_folder then refuse("cannot open the folder '%s': %s", path, problem:match ".*: (.*)") end

  local folder = pretrained.folder(path --[[@as string]])
  local function require_file(name)
    local is_there, cause = find(name == "model.safetensors" and folder:weights_file() or folder:file(name))
    if not is_there then refuse("cannot open %s", cause) end
  end
  require_file "config.json"
  folder.config = folder:read_object "config.json"
  local config = folder.config
  if config[key] ~= kind then
    refuse("'%s' holds %s, not %s", path, config.model_type or config.architecture or "an unnamed model",
      source.repository)
  end
  for _, name in ipairs(source.files) do require_file(name) end
  return folder
end

---@param name string
---@return string path
function Folder:file(name) return self.path:gsub("/+$", "") .. "/" .. name end

---@param name string
---@return boolean
function Folder:has(name) return (find(self:file(name))) end

---@return string path of the weights, or of the index of their shards
function Folder:weights_file()
  for _, name in ipairs(WEIGHTS_FILES) do
    if self:has(name) then return self:file(name) end
  end
  return self:file(WEIGHTS_FILES[1])
end

---@param name string a JSON file
---@return table<string, any>
function Folder:read_object(name)
  local object = neap.io.read_json(self:file(name))
  if type(object) ~= "table" then fail("%s must hold a JSON object", self:file(name)) end
  return object
end

---A value of the configuration, which must pass a test.
---@param name string with a dot between nested keys
---@param expected string
---@param is_valid fun(value: any): any
---@param default? any
---@return any
function Folder:setting(name, expected, is_valid, default)
  local value = self.config ---@type any
  for key in name:gmatch "[^.]+" do
    if type(value) == "table" then value = value[key] else value = nil end
  end
  if value == nil then value = default end
  if not is_valid(value) then
    fail("%s: %s must be %s, and it is %s", self:file "config.json", name, expected, describe(value))
  end
  return value
end

---@param name string
---@param limit integer
---@param default? integer
---@return integer
function Folder:count(name, limit, default)
  return self:setting(name, "a whole number from 1 to " .. limit, function(value)
    return math.type(value) == "integer" and value >= 1 and value <= limit
  end, default)
end

---@param name string
---@param default number
---@return number
function Folder:fraction(name, default)
  return self:setting(name, "a number from 0 to 1", function(value)
    return type(value) == "number" and value >= 0 and value <= 1
  end, default)
end

---Refuses a variant of the model that is not implemented.
---@param name string
---@param value any the only one, and the default
function Folder:insist(name, value)
  self:setting(name, tostring(value), function(given) return given == value end, value)
end

---Reads a file of weights.
---@param path string
---@return table<string, any>
function pretrained.read_weights(path)
  local state = neap.load(path)
  local has_names = type(state) == "table"
  for name in pairs(has_names and state or {}) do has_names = has_names and type(name) == "string" end
  if not has_names then fail("%s does not hold weights by name", path) end
  return state
end

---Copies weights into a model, and puts it in evaluation mode.
---@param model any
---@param state table<string, any>
---@param path string the file that they came from
---@return any model
function pretrained.fill(model, state, path)
  local fits, problem = pcall(model.load_state_dict, model, state)
  if not fits then fail("%s does not fit the model in config.json: %s", path, problem:match "cannot load .-: (.*)") end
  return model:eval()
end

---Fails now, rather than after the training, if the result could not be saved. An old file is left as it is.
---@param path string
function pretrained.check_destination(path)
  if not path:lower():find "%.safetensors$" then
    fail("--save needs a name that ends in .safetensors, got '%s'", path)
  end
  local is_old = find(path)
  local file <close>, problem = io.open(path, "ab")
  if not file then fail("cannot write %s", problem) end
  if not is_old then os.remove(path) end
end

return pretrained
