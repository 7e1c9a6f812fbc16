-- The examples' networks as cases, at their --quick sizes, and the pretrained models whose folders are given.
package.path = "examples/?.lua;" .. package.path
local neap = require "neap"
local cases = require "scripts.onnx.cases"
local program = require "lib.program"

local options = program.start {
  { "resnet", "DIR", help = "the folder of timm/resnet18.a1_in1k" },
  { "gpt2", "DIR", help = "the folder of openai-community/gpt2" },
}

-- Runs an example until it has made the local variable `last`, and returns its variables by name.
local function variables_of(example, last)
  local path, found = ("examples/%s.lua"):format(example), {}
  local chunk = assert(loadfile(path))
  local thread = coroutine.create(chunk)
  _G.arg = { [0] = path, "--quick" }
  debug.sethook(thread, function()
    if debug.getinfo(2, "f").func ~= chunk then return end
    for slot = 1, math.huge do
      local name, value = debug.getlocal(2, slot)
      if not name then break end
      found[name] = value
    end
    if found[last] then error(found) end
  end, "l")
  local _, problem = coroutine.resume(thread)
  assert(problem == found, problem)
  coroutine.close(thread)
  return found
end

-- `draw` makes the inputs from a batch size and a length.
local function add(name, model, draw, axes)
  if type(model) ~= "function" then model:eval() end
  cases.add(name, model, { { draw(2, 6) }, { draw(1, 1) }, { draw(11, 23) } }, { axes = axes or { { "batch" } } })
end

local function noise(...)
  local sizes = { ... }
  return function(batch) return neap.randn(batch, table.unpack(sizes)) end
end

local function tokens(count)
  return function(batch, length) return neap.randint(1, count + 1, { batch, length }) end
end

local TEXT = { { "batch", "length" } }
local examples = {}

function examples.clipped_gradients(name) add(name, variables_of(name, "model").model, noise(1, 28, 28)) end
function examples.fashion_mnist(name) add(name, variables_of(name, "model").model, noise(1, 28, 28)) end
function examples.maml(name) add(name, variables_of(name, "network").network, noise(1)) end

function examples.embedder(name)
  local made = variables_of(name, "compare")
  made.embedder:eval()
  add(name, made.embed, noise(6, made.SIDE, made.SIDE))
end

function examples.fourier_operator(name)
  add(name, variables_of(name, "relative_error").network,
    function(batch, more) return neap.randn(15 + more, batch, 1) end,
    { { "points", "batch" } })
end

function examples.llama(name)
  local llama, files = require "lib.llama", require "spec.support.files"
  files.open_folder()
  require("spec.support.tiny_models").write_llama(files.path ".")
  local model = llama.read_model(llama.open(files.path ".")):to "float32"
  files.remove_folder()
  add(name, model, tokens(model.vocabulary_size), TEXT)
end

function examples.policy_gradient(name)
  local policy = variables_of(name, "move").policy
  add(name, function(state) return policy(state).probs end, noise(4))
end

function examples.signed_distance(name)
  add(name .. ", with normals", variables_of(name, "train_step").distance_and_slope, noise(3))
end

function examples.soliton(name)
  local function draw(count) return neap.rand(count, 1, { dtype = "float64", requires_grad = true }) end
  add(name .. ", with third derivatives", variables_of(name, "residual").residual,
    function(batch) return draw(batch), draw(batch) end, { { "batch" }, { "batch" } })
end

function examples.transformer(name)
  local made = variables_of(name, "model")
  add(name, made.model, tokens(#made.alphabet), TEXT)
end

function examples.video_gan(name)
  local made = variables_of(name, "critic")
  add(name .. " generator", made.generator, noise(made.NOISE_SIZE, 1, 1, 1))
  add(name .. " critic", made.critic, noise(1, made.FRAMES, made.SIDE, made.SIDE))
end

function examples.wgan_gp(name)
  local made = variables_of(name, "critic")
  add(name .. " generator", made.generator, function(batch) return neap.randn(batch, made.NOISE_SIZE), 3, 0.5 end)
  add(name .. " critic", made.critic, function(batch) return neap.randn(batch, 1, 28, 28), 3, 0.5 end)
end

local names = {}
for name in pairs(examples) do names[#names + 1] = cases.is_wanted(name) and name or nil end
table.sort(names)
for _, name in ipairs(names) do examples[name](name) end

if options.resnet then
  local resnet = require "lib.resnet"
  add("ResNet-18", (resnet.read_model(resnet.open(options.resnet))), noise(3, 224, 224))
end

if options.gpt2 then
  local gpt2 = require "lib.gpt2"
  local model = gpt2.read_model(gpt2.open(options.gpt2))
  add("GPT-2", model, tokens(model.vocabulary_size), TEXT)
end
