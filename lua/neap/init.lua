-- The module that scripts require: the native functions, and the parts that are written in Lua.
local private = ...
local core = require "neap.core"

---@class neap
---@field [string] any
local neap = {}

for name, value in pairs(core) do
  if name ~= "internal" and name ~= "functional" then neap[name] = value end
end
for name, value in pairs((require "neap.constants")) do neap[name] = value end

neap.amp = { autocast = core.autocast, GradScaler = core.internal.on_demand "neap.grad_scaler" }
neap.autograd = require "neap.autograd"
neap.backends = require "neap.backends"
neap.breakpoint = core.internal.on_demand "neap.breakpoint"
neap.broadcast_shapes = core.internal.on_demand "neap.broadcast_shapes"
neap.compile = require "neap.compile"
neap.cuda.kernel = core.internal.on_demand "neap.cuda_kernel"
neap.data = require "neap.data"
neap.dist = require "neap.dist"
neap.distributions = require "neap.distributions"
neap.func = require "neap.func"
neap.help = core.internal.on_demand "neap.help"
neap.io = require "neap.io"
neap.load = core.internal.on_demand "neap.files.load"
neap.memory = require "neap.memory"
neap.nn = require "neap.nn"
neap.onnx = { export = core.internal.on_demand "neap.onnx.export" }
neap.optim = require "neap.optim"
neap.plot = require "neap.plot"
neap.profile = core.internal.on_demand "neap.profile"
neap.progress = require "neap.progress"
neap.vmap = neap.func.vmap
neap.utils = require "neap.utils"
neap.save = core.internal.on_demand "neap.files.save"

-- With these, a compiled function's check need only look at the names that it uses.
for _, members in ipairs {
  neap, neap.nn, neap.nn.functional, core, core.functional, core.internal, core.internal.methods, private,
} do
  setmetatable(members, { __index = function() end, __newindex = function(...) rawset(...) end })
end

if private.habit_sources then require "neap.habits.namespaces" (neap) end

return neap
