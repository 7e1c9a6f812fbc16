-- Trains a classifier as DP-SGD does: each image's gradient is clipped, and noise is added to their sum.
-- vmap of grad finds all the images' gradients at once. This gives no privacy guarantee: it counts no budget,
-- its batches are not Poisson samples, and its noise comes from a fixed seed.
--
--   scripts/run examples/clipped_gradients.lua [--help]
package.path = (arg[0]:match ".*/" or "") .. "?.lua;" .. package.path
local neap = require "neap"
local fashion = require "lib.fashion"
local program = require "lib.program"
local nn, F, func, optim = neap.nn, neap.nn.functional, neap.func, neap.optim

local options = program.start {
  { "steps", "N", help = "batches to train on", default = 500, quick = 40 },
  { "max-norm", "X", help = "the norm that each image's gradient is clipped to", default = 1 },
  { "noise", "X", help = "the noise's deviation, as a multiple of that norm", default = 1, quick = 0.2 },
  fashion.OPTION,
}
local device = options.device

local BATCH_SIZE = options.quick and 16 or 256
local WIDTH = options.quick and 4 or 16
local LEARNING_RATE = options.quick and 2e-2 or 5e-3

local function read(split)
  local bytes, labels = fashion.read(options.data, split, options.quick and 256)
  return bytes:to(device), labels:to(device)
end

-- By the pixels' mean and deviation; in place, since a test batch is the largest tensor here.
local function prepare(bytes) return bytes:float():div_(255):sub_(0.286):div_(0.353) end

local train_bytes, train_labels = read "train"
local test_bytes, test_labels = read "t10k"

-- No batch norm: it would mix the images, which then have no gradients of their own.
local model = nn.Sequential(
  nn.Conv2d(1, WIDTH, 8, { stride = 2, padding = 2 }), nn.Tanh(), nn.MaxPool2d(2, 1),
  nn.Conv2d(WIDTH, 2 * WIDTH, 4, { stride = 2 }), nn.Tanh(), nn.MaxPool2d(2, 1),
  nn.Flatten(), nn.Linear(2 * WIDTH * 4 * 4, 32), nn.Tanh(), nn.Linear(32, fashion.CLASS_COUNT)
):to(device)
local optimizer = optim.Adam(model:parameters(), { lr = LEARNING_RATE })

local function loss_on(weights, image, label)
  return F.cross_entropy(func.functional_call(model, weights, image:unsqueeze(1)), label:unsqueeze(1))
end

local gradients_by_image = neap.vmap(func.grad(loss_on), { in_dims = { false, 1, 1 } })

---Sets each parameter's `grad` to the noisy mean of the images' clipped gradients.
---@param images any
---@param labels any
---@return any norms of the images' gradients, before clipping
local function set_gradients(images, labels)
  local _ <close> = neap.no_grad() -- nothing differentiates these gradients
  local weights, norms_by_weight = {}, {}
  for name, weight in model:named_parameters() do weights[name] = weight end
  local gradients = gradients_by_image(weights, images, labels)
  for name in model:named_parameters() do table.insert(norms_by_weight, gradients[name]:flatten(2):norm { dim = 2 }) end
  local norms = neap.stack(norms_by_weight):norm { dim = 1 }
  local scales = (options.max_norm / (norms + 1e-6)):clamp { max = 1 }
  for name, weight in model:named_parameters() do
    local sum = scales:matmul(gradients[name]:flatten(2)):view_as(weight)
    weight.grad = (sum + options.noise * options.max_norm * neap.randn_like(weight)) / #images
  end
  return norms
end

local function measure_error()
  local _ <close> = neap.no_grad()
  local wrong, labels = 0, test_labels:split(500)
  for i, bytes in ipairs(test_bytes:split(500)) do
    wrong = wrong + model(prepare(bytes)):argmax(2):ne(labels[i]):sum():item()
  end
  return wrong / #test_labels
end

local train_step = neap.compile(function()
  local batch = neap.randint(1, #train_labels + 1, { BATCH_SIZE }, { device = device })
  local norms = set_gradients(prepare(train_bytes[batch]), train_labels[batch])
  optimizer:step()
  return norms
end)

local untrained = measure_error()
for step = 1, options.steps do
  local norms = train_step()
  if program.is_due(step, options.steps, 5) then
    program.report("step %d/%d: %.0f%% of the gradients clipped, test accuracy %.1f%%", step, options.steps,
      100 * norms:gt(options.max_norm):float():mean():item(), 100 * (1 - measure_error()))
  end
end
program.conclude("test error rate", untrained, measure_error(), 0.7)
