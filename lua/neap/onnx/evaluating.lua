-- Puts a module in evaluation mode. Closing the result undoes that, and all that its calls assigned to its fields.
local native = require "neap.nn.native"

local function fields_of(holder) return native.is_module(holder) and native.contents(holder) or holder end

-- By module, and by plain table in one.
local function copy_fields(model)
  local queue, copies = { model }, { [model] = {} }
  for _, holder in ipairs(queue) do
    for key, value in next, (fields_of(holder)) do
      copies[holder][key] = value
      if (native.is_module(value) or type(value) == "table" and not getmetatable(value)) and not copies[value] then
        queue[#queue + 1], copies[value] = value, {}
      end
    end
  end
  return copies
end

local function restore_fields(holder, copy)
  local fields, added = fields_of(holder), {}
  for key in next, fields do added[key] = copy[key] == nil or nil end
  for key in next, added do holder[key] = nil end
  for key, value in next, copy do
    if not rawequal(rawget(fields, key), value) then holder[key] = value end
  end
end

return function(model)
  if not native.is_module(model) then return nil end
  local copies, was_training = copy_fields(model), model.training
  model:eval()
  return setmetatable({}, { __close = function()
    model:train(was_training) -- which a class may extend
    for holder, copy in next, copies do restore_fields(holder, copy) end
  end })
end
