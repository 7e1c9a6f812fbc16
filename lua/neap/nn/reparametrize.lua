-- Spectral norm and weight norm. Each replaces a parameter by a field that is computed whenever it is read, so
-- the module keeps no graph, and the value is never stale.
local private = ...
local arguments = require "neap.arguments"
local computed = require "neap.nn.computed"
local core = require "neap.core"
local examples = require "neap.autograd.examples"
local journal = require "neap.nn.journal"
local native = require "neap.nn.native"
local replay = require "neap.autograd.replay"

local F, make_parameter = core.functional, core.internal.make_parameter

-- Marks a u that is known to suit its weight. Any write takes the mark off.
local vouch = private.vouch

local reparametrize = {}

local MODULE = { "module", arguments.kind("a module", native.is_module) }
local NAME = { "name", arguments.string, "weight" }

-- The metatable of a computed field: `__read`, `compute`, the norm's name and the suffixes of its fields.
local function definition_of(module, name)
  local field = native.contents(module)[name]
  return type(field) == "table" and getmetatable(field) or {}
end

local function take_parameter(caller, module, name, suffixes)
  local applied, parameter = definition_of(module, name).norm, native.contents(module)[name]
  if applied then arguments.fail("%s: '%s' has %s already", caller, name, applied) end
  if not core.is_tensor(parameter) or not core.internal.is_parameter(parameter) or parameter:dim() == 0 then
    arguments.fail("%s: %s has no parameter '%s' with dimensions", caller, module.__name, name)
  end
  for _, suffix in ipairs(suffixes) do
    if module[name .. suffix] ~= nil then arguments.fail("%s: the field '%s' exists", caller, name .. suffix) end
  end
  return parameter
end

local function read_dimension(caller, dim, weight)
  if dim > weight:dim() or dim < -weight:dim() then
    arguments.fail("%s: dim %d is out of range for a weight of shape %s", caller, dim, weight.shape)
  end
  return dim > 0 and dim or dim + weight:dim() + 1
end

local function define_removal(norm)
  local caller = "remove_" .. norm
  local parse = arguments.parser(caller, { MODULE, NAME })
  return function(...)
    local given = parse(...)
    local module, name = given.module, given.name
    local definition = definition_of(module, name)
    if definition.norm ~= norm then arguments.fail("%s: '%s' has no %s", caller, name, norm) end
    local _ <close> = core.no_grad()
    if definition.prepare then definition.prepare(module) end
    local weight = make_parameter(definition.compute(module), module[name .. definition.suffixes[1]].requires_grad)
    module[name] = nil
    module[name] = weight
    for _, suffix in ipairs(definition.suffixes) do module[name .. suffix] = nil end
    if definition.hooks and definition.hooks[module] then definition.hooks[module]:remove() end
    return module
  end
end

local SPECTRAL_SUFFIXES = { "_orig", "_u", "_v" }
local parse_spectral = arguments.parser("spectral_norm", {
  MODULE, NAME, { "n_power_iterations", arguments.positive, 1 }, { "eps", arguments.non_negative, 1e-12 },
  { "dim", arguments.dimension, optional = true },
})

local function as_matrix(weight, dim)
  return (dim == 1 and weight or weight:movedim(dim, 1)):reshape(weight:size(dim), -1)
end

local FITTING_ITERATIONS = 30
-- One iteration leaves vectors closer than this to being singular ones, and random ones are far from it.
local LEAST_COSINE = 0.7

local function widened(tensor) return tensor:element_size() < 4 and tensor:float() or tensor end

local function are_fitted(matrix, u, v)
  local image = matrix:mv(v)
  return u:dot(image):ge(image:norm():maximum(u:matmul(matrix):norm()) * LEAST_COSINE)
end

-- Under vmap, whether it holds for any of the models.
local function is_ever_true(condition)
  for _, level in ipairs(examples.levels_of(condition) or {}) do condition = examples.all(condition, level) end
  return condition:any():item()
end

---Divides a weight by its largest singular value, whose estimate each call in training mode refines.
---@param ... any module, name = "weight", n_power_iterations = 1, eps = 1e-12, dim: that of the outputs
---@return neap.nn.Module module
function reparametrize.spectral_norm(...)
  local given = parse_spectral(...)
  local target, name, iterations, eps = given.module, given.name, given.n_power_iterations, given.eps
  local parameter = take_parameter("spectral_norm", target, name, SPECTRAL_SUFFIXES)
  local dim = read_dimension("spectral_norm", given.dim or target.transposed and 2 or 1, parameter)
  local original, left, right = name .. "_orig", name .. "_u", name .. "_v"
  local function unit(vector) return F.normalize(vector, 2, 1, eps) end
  local function copy_vectors(module) return { module[left]:clone(), module[right]:clone() } end

  local definition = { norm = "spectral_norm", suffixes = SPECTRAL_SUFFIXES }
  local before_calls, after_a_call = setmetatable({}, definition), setmetatable({ is_in_use = true }, definition)

  local sizes, options = as_matrix(parameter, dim).shape, { device = parameter.device, dtype = parameter.dtype }
  local first_u, first_v = unit(core.randn(sizes[1], options)), unit(core.randn(sizes[2], options))

  -- The graph gets copies of the vectors, which the next call overwrites.
  function definition.compute(module)
    local weight, vectors = module[original], replay.once(copy_vectors, module)
    return weight / vectors[1]:dot(as_matrix(weight, dim):mv(vectors[2]))
  end

  local function write(module, value)
    module[original]:copy_(value)
    vouch(module[left], false)
  end

  -- As in PyTorch, a script may initialise the weight under its old name until the first call.
  function definition.__read(field, module)
    return field.is_in_use and computed.mark(definition.compute(module), module, write) or module[original]
  end

  local function refine(module, count, is_wanted)
    local _ <close> = core.no_grad()
    local _ <close> = core.autocast(false)
    local matrix, u, v = widened(as_matrix(module[original], dim)), widened(module[left]), nil
    for _ = 1, count do
      v = unit(u:matmul(matrix))
      u = unit(matrix:mv(v))
    end
    module[left]:copy_(is_wanted and core.where(is_wanted, u, widened(module[left])) or u)
    module[right]:copy_(is_wanted and core.where(is_wanted, v, widened(module[right])) or v)
  end

  local drawn = core.cat { first_u, first_v }:cpu():float()

  -- Outside training the vectors are used as they are, so those that were never refined for this weight must be.
  function definition.prepare(module)
    if vouch(module[left]) then return end
    -- This is done once, and so is no part of an exported model.
    local _ <close> = private.set_tracing(false)
      and setmetatable({}, { __close = function() private.set_tracing(true) end })
    local _ <close> = core.no_grad()
    local _ <close> = core.autocast(false)
    local u, v = widened(module[left]), widened(module[right])
    local are_as_drawn = core.cat { u, v }:float():isclose(drawn:to(u.device), 1e-2):all()
    local is_wanted = are_as_drawn:logical_or(are_fitted(widened(as_matrix(module[original], dim)), u, v):logical_not())
    if is_ever_true(is_wanted) then refine(module, FITTING_ITERATIONS, is_wanted) end
    vouch(module[left], true)
  end

  local function iterate(module)
    if definition_of(module, name) ~= definition then return end
    module[name] = after_a_call
    if replay.is_repeat() then return end
    if not module.training then return definition.prepare(module) end
    journal.keep(module[original], module[left], module[right])
    refine(module, iterations)
    vouch(module[left], true)
  end

  target[name], target[original] = nil, parameter
  target[name] = before_calls
  target:register_buffer(left, first_u)
  target:register_buffer(right, first_v)
  -- By module, since copies of it share the definition.
  definition.hooks = setmetatable({ [target] = target:register_forward_pre_hook(iterate) }, { __mode = "k" })
  return target
end

local WEIGHT_SUFFIXES = { "_g", "_v" }
local parse_weight = arguments.parser("weight_norm", {
  MODULE, NAME, { "dim", arguments.either(arguments.dimension, arguments.none), 1 },
})

local function lengths(weight, dim)
  if not dim then return weight:norm() end
  local others = {}
  for other = 1, weight:dim() do
    if other ~= dim then others[#others + 1] = other end
  end
  return #others > 0 and weight:norm(2, others, true) or weight:abs()
end

---Splits a weight into a direction, NAME_v, and a length, NAME_g, for each position along `dim`.
---@param ... any module, name = "weight", dim = 1: false or, as in PyTorch, -1 gives one length in all
---@return neap.nn.Module module
function reparametrize.weight_norm(...)
  local given = parse_weight(...)
  local target, name = given.module, given.name
  local parameter = take_parameter("weight_norm", target, name, WEIGHT_SUFFIXES)
  local dim = given.dim and given.dim ~= -1 and read_dimension("weight_norm", given.dim, parameter)
  local length, direction = name .. "_g", name .. "_v"

  local definition = { norm = "weight_norm", suffixes = WEIGHT_SUFFIXES }
  function definition.compute(module)
    return module[direction] * (module[length] / lengths(module[direction], dim))
  end

  -- Zeros have no direction, so they keep the old one and get a length of 0.
  local function write(module, value)
    local found = lengths(value, dim)
    module[direction]:copy_(core.where(found:eq(0), module[direction], value))
    module[length]:copy_(found)
  end

  function definition.__read(_, module) return computed.mark(definition.compute(module), module, write) end

  target[length] = make_parameter(lengths(parameter:detach(), dim), parameter.requires_grad)
  target[name], target[direction] = nil, parameter
  target[name] = setmetatable({}, definition)
  return target
end

---Makes the normalised weight a plain parameter again.
---@type fun(module: neap.nn.Module, name?: string): neap.nn.Module
reparametrize.remove_spectral_norm = define_removal "spectral_norm"

---Makes the weight a plain parameter again.
---@type fun(module: neap.nn.Module, name?: string): neap.nn.Module
reparametrize.remove_weight_norm = define_removal "weight_norm"

return reparametrize
