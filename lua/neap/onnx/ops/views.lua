-- Each takes the call and one of its results. It returns how to read that from the parent's value; and, if it can,
-- how to make the parent's new value after a write.
local nodes = require "neap.onnx.nodes"

local views = {}

local function held_shape(array) return nodes.held_shape(array.shape, array.dtype) end

function views.view(call, result)
  return function(x) return nodes.reshape(x, held_shape(result)) end,
    function(_, value) return nodes.reshape(value, held_shape(call[1])) end
end

function views.permute(call, result)
  local order = {}
  for place, dim in ipairs(call[2]) do order[place] = dim > 0 and dim - 1 or dim + #result.shape end
  if nodes.PARTS[result.dtype] then order[#order + 1] = #order end
  return function(x) return nodes.transpose(x, order) end,
    function(_, value) return nodes.transpose(value, nodes.inverse(order)) end
end

function views.broadcast_to(_, result)
  return function(x) return nodes.expand(x, held_shape(result)) end
end

local function slicing(axis, start, length, step)
  local function read(x) return nodes.slice(x, axis, start, start + length * step, step ~= 1 and step or nil) end
  if step ~= 1 then return read end
  return read, function(x, value)
    return nodes.concat({ nodes.slice(x, axis, 0, start), value, nodes.slice(x, axis, start + length, 1 << 62) }, axis)
  end, length
end

function views.slice(call) return slicing(call[2], call[3], call[4], call[5]) end

-- The third result is the length, which the next piece's `start` includes.
function views.split_along(call, result, start) return slicing(call[2], start, result.shape[call[2] + 1], 1) end

function views.complex_part(call)
  local part = call[2]
  return function(z) return nodes.part(z, part) end, function(z, value)
    if part == 0 then return nodes.complex(value, nodes.part(z, 1)) end
    return nodes.complex(nodes.part(z, 0), value)
  end
end

function views.view_as_real()
  return function(x) return x end, function(_, value) return value end
end
views.view_as_complex = views.view_as_real

return views
