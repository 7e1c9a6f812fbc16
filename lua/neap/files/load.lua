-- neap.load
local private = ...
local arguments = require "neap.arguments"
local set_aside_unreadable = require "neap.files.unreadable"
local shards = require "neap.files.shards"
local tree = require "neap.files.tree"

local parse = arguments.parser("load", { { "path", arguments.path }, { "device", arguments.string, "cpu" } })

---Reads a .safetensors, .npy, .npz or PyTorch file onto a device. It never runs code from the file.
---@param ... any path, device = "cpu"
---@return any value what was saved; from other tools, a table of tensors by name, or a .npy file's one tensor
local function load(...)
  local given = parse(...)
  if shards.is_index(given.path) then
    return shards.load(given.path, function(path) return load(path, given.device) end)
  end
  local finish
  local function plan(root, names) finish = tree.decode(root, names) end
  local tensors = private.load_tensors(given.path, given.device, plan)
  if finish then return finish(tensors) end
  if private.format_of(given.path) == "npz" then return set_aside_unreadable(tensors, given.path) end
  return private.format_of(given.path) == "npy" and tensors[""] or tensors
end

return load
