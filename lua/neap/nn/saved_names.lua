-- Names in a saved state that are not the module's: those that PyTorch's wrappers add, and those that are mistakes.
local core = require "neap.core"

local saved_names = {}

-- What torch.nn.utils.parametrizations calls the parts of weight norm and of spectral norm.
local SUFFIXES = { original0 = "_g", original1 = "_v", original = "_orig", ["0._u"] = "_u", ["0._v"] = "_v" }

---A name without the levels that torch.compile adds, and with neap's spelling of a norm's parts.
---@param name string
---@return string
function saved_names.plain(name)
  name = ("." .. name):gsub("%._orig_mod%f[.]", "")
  local owner, field, part = name:match "^(.*%.)parametrizations%.([^.]+)%.(.*)$"
  return (SUFFIXES[part] and owner .. field .. SUFFIXES[part] or name):sub(2)
end

local WRAPPER = "module."

local function are_all_wrapped(by_name)
  for name in pairs(by_name) do
    if type(name) ~= "string" or saved_names.plain(name):sub(1, #WRAPPER) ~= WRAPPER then return false end
  end
  return true
end

---The state under the module's names. A name changes only if the module lacks it, and has the new one, which the
---state lacks.
---@param state table<any, any>
---@param targets table<string, any> the module's
---@return table<any, any>
function saved_names.translate(state, targets)
  local translated, was_wrapped, is_wrapped = {}, are_all_wrapped(state), are_all_wrapped(targets)
  for name, value in pairs(state) do
    local new = name
    if type(name) == "string" and not targets[name] then
      new = saved_names.plain(name)
      if was_wrapped ~= is_wrapped then new = was_wrapped and new:sub(#WRAPPER + 1) or WRAPPER .. new end
      if not targets[new] or state[new] ~= nil or translated[new] ~= nil then new = name end
    end
    translated[new] = value
  end
  return setmetatable(translated, { __index = state })
end

-- A prefix that makes most of the `short` names into `long` ones.
local function added_prefix(short, long)
  local is_short, counts = {}, {}
  for _, name in ipairs(short) do is_short[name] = true end
  for _, name in ipairs(long) do
    for start in name:sub(1, 200):gmatch "%.()" do
      local prefix = name:sub(1, start - 1)
      if is_short[name:sub(start)] then
        counts[prefix] = (counts[prefix] or 0) + 1
        if counts[prefix] > #short / 2 then return prefix end
      end
    end
  end
end

---The likely cause of names that do not match, to end a message with.
---@param state table<any, any>
---@param missing string[]
---@param unexpected string[]
---@return string
function saved_names.explain(state, missing, unexpected)
  if #missing == 0 then return "" end
  local fields = {} -- a checkpoint may hold both a model and its running average
  for _, name in ipairs(unexpected) do
    local value = state[name]
    if type(value) == "table" and core.is_tensor(saved_names.translate(value, { [missing[1]] = true })[missing[1]]) then
      fields[#fields + 1] = ("'%s'"):format(name)
    elseif ("." .. name):find "%.parametrizations%." then
      return ". The state has a parametrization that the module lacks; apply the same weight_norm or spectral_norm, " ..
        "or call remove_parametrizations in PyTorch before saving"
    end
  end
  if #fields > 0 then
    return ". This is a whole checkpoint; pass its field " .. table.concat(fields, " or ", 1, math.min(#fields, 8))
  end
  local extra, lacking = added_prefix(missing, unexpected), added_prefix(unexpected, missing)
  return extra and (". The state's names start with '%s', and the module's do not"):format(extra)
    or lacking and (". The module's names start with '%s', and the state's do not"):format(lacking) or ""
end

return saved_names
