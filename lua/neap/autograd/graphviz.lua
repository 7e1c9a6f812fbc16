-- A graph as Graphviz text.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local holders = require "neap.memory.holders"
local is_module = require("neap.nn.native").is_module
local markup = require "neap.markup"
local text = require "neap.memory.text"

local MAX_NODES = 100000

---A DOT string in which names and paths stay text.
---@param lines string[]
---@return string
local function quoted(lines)
  for i, line in ipairs(lines) do
    lines[i] = markup.printable(line, 200):gsub('[\\"]', "\\%0"):gsub("&", "&amp;"):gsub("%c", " ")
  end
  return '"' .. table.concat(lines, "\\n") .. '"'
end

---@param node lightuserdata
---@param names table<lightuserdata, string>
---@param inputs lightuserdata[] refilled with the node's inputs
---@return string
local function attributes(node, names, inputs)
  local storages, closures, saved = {}, {}, 0
  local site, name = private.node_parts(node, inputs, storages, closures)
  local outputs, leaf = private.node_outputs(node)
  for _, storage in ipairs(storages) do saved = saved + private.storage_parts(storage) end
  local shapes = #outputs > 3 and #outputs .. " outputs" or table.concat(outputs, ", ")
  local lines = { names[leaf] or name, shapes, site }
  if saved > 0 then lines[#lines + 1] = "saves " .. text.bytes(saved) end
  for i = 1, #closures, 3 do lines[#lines + 1] = ("%s from %s"):format(closures[i + 1], closures[i + 2]) end
  local colour = name == "leaf" and "#d6e9f8" or saved > 0 and "#fde8c8" or "#f2f2f2"
  return ('label=%s, fillcolor="%s"'):format(quoted(lines), colour)
end

---@param named any a module, or a table of tensors by name
---@return table<lightuserdata, string>
local function names_from(named)
  local names = {}
  local function add(name, tensor) names[private.tensor_of(tensor) or names] = tostring(name) end
  if type(named) == "table" then
    for name, tensor in pairs(named) do add(name, tensor) end
  elseif is_module(named) then
    for name, tensor in named:named_parameters() do add(name, tensor) end
  elseif named ~= nil then
    arguments.fail("to_dot: names must be a module or a table of tensors, got %s", arguments.show(named))
  end
  return names
end

---The graph behind some tensors, with each node's op, shape, line and saved bytes.
---@param outputs any a tensor or a list of them
---@param named? any a module, or a table of tensors by name, to label the leaves
---@return string
return function(outputs, named)
  local roots = {}
  for i, output in ipairs(type(outputs) == "table" and outputs or { outputs or false }) do
    if not core.is_tensor(output) or not output.requires_grad then
      arguments.fail("to_dot: needs tensors that require grad, and number %d is not one", i)
    end
    roots[i] = private.keep(output)
  end
  local names, nodes, ids = names_from(named), {}, {}
  local _ <close> = holders.pause_collector()
  local function id_of(node)
    if not ids[node] then nodes[#nodes + 1], ids[node] = node, #nodes + 1 end
    if #nodes > MAX_NODES then arguments.fail("to_dot: the graph has more than %d nodes", MAX_NODES) end
    return ids[node]
  end
  for _, root in ipairs(roots) do id_of((select(3, private.tensor_parts(private.tensor_of(root))))) end
  local lines = { "digraph neap {", '  node [shape=box, style="filled,rounded", fontname="sans-serif"];' }
  local inputs = {}
  for id, node in ipairs(nodes) do
    lines[#lines + 1] = ("  n%d [%s];"):format(id, attributes(node, names, inputs))
    for _, input in ipairs(inputs) do lines[#lines + 1] = ("  n%d -> n%d;"):format(id_of(input), id) end
  end
  return table.concat(lines, "\n") .. "\n}\n"
end
