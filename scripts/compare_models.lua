-- Runs the examples' pretrained models in neap and in PyTorch, and fails if their results part.
-- From the repository's root, with a Python that has torch, timm and transformers:
--
--   [PYTHON=python3] scripts/run scripts/compare_models.lua [--resnet DIR --photo FILE] [--gpt2 DIR] [--llama DIR]
package.path = "examples/?.lua;" .. package.path
local neap = require "neap"
local ask = require "spec.support.oracle"
local chat = require "lib.chat"
local gpt2 = require "lib.gpt2"
local llama = require "lib.llama"
local program = require "lib.program"
local resnet = require "lib.resnet"
local Tokenizer = require "lib.tokenizer"
local F = neap.nn.functional

local options = program.start {
  { "resnet", "DIR", help = "the folder of timm/resnet18.a1_in1k" },
  { "photo", "FILE", help = "a photo for it" },
  { "gpt2", "DIR", help = "the folder of distilbert/distilgpt2" },
  { "llama", "DIR", help = "the folder of HuggingFaceTB/SmolLM2-135M-Instruct" },
}
local device = options.device
neap.backends.cudnn.allow_tf32 = false

local TOLERANCE = 1e-4
local all_agree = true

local function ask_pytorch(...)
  local results = ask("compare_models.py", ".safetensors", ...)
    or program.fail "PyTorch did not run: set PYTHON to an interpreter with timm and transformers"
  for name, tensor in pairs(results) do results[name] = tensor:to(device) end
  return results
end

local function conclude(name, agrees, format, ...)
  print(("%-4s  %-42s %s"):format(agrees and "ok" or "FAIL", name, format:format(...)))
  all_agree = all_agree and agrees
end

local function distance(a, b) return (a - b):abs():max():item() end

-- In float32 the tolerance is relative above 1: GPT-2's logits pass 100, where PyTorch's own rounding exceeds it.
local function compare(name, ours, theirs)
  local absolute, relative = distance(ours, theirs), ((ours - theirs) / theirs:abs():clamp(1)):abs():max():item()
  conclude(name, ours.shape == theirs.shape and (ours.dtype == "float32" and relative or absolute) <= TOLERANCE,
    "differ by %.1e (relative %.1e), and reach %.3g", absolute, relative, theirs:abs():max():item())
end

local function compare_resnet()
  local folder = program.try(resnet.open, options.resnet)
  local model = program.try(resnet.read_model, folder):to(device)
  local photo = resnet.read_transforms(folder)(program.try(resnet.read_photo, options.photo)):to(device)
  local theirs = ask_pytorch("resnet", options.resnet, options.photo)
  compare("ResNet-18: float32 logits", model(theirs.images), theirs.float32)

  -- Pillow rounds to bytes between its two passes of resizing, so the inputs differ slightly.
  local ours, their_chances = model(photo:unsqueeze(1))[1]:softmax(1), theirs.float32[1]:softmax(1)
  conclude("ResNet-18: top class, from the file", ours:argmax():equal(their_chances:argmax()),
    "probabilities differ by %.1e", distance(ours, their_chances))

  local images = theirs.images:to "float64"
  compare("ResNet-18: float64 logits", model:to "float64"(images), theirs.float64)
  F.cross_entropy(model:train()(images), neap.tensor({ 1, 2 }, { device = device })):backward()
  compare("ResNet-18: float64 gradients", model.conv1.weight.grad, theirs.gradient)
end

-- The cache gets a run of positions, another run, and then one at a time.
local function logits_by_cache(model, ids)
  local _ <close> = neap.no_grad()
  local third, cache = ids:size(2) // 3, model:new_cache(1, ids:size(2))
  local parts = { model(ids[{ {}, { 1, third } }], cache) }
  parts[2] = model(ids[{ {}, { third + 1, -4 } }], cache)
  for position = -3, -1 do parts[#parts + 1] = model(ids[{ {}, { position, position } }], cache) end
  return neap.cat(parts, 2)
end

local function compare_ids(name, ours, theirs)
  conclude(name, table.concat(ours, " ") == table.concat((theirs + 1):tolist(), " "), "%d tokens", #ours)
end

local function continue_greedily(model, prompt, count)
  local ids = {}
  for id in model:generate(prompt, count, 0, 1) do ids[#ids + 1] = id end
  return ids
end

-- scripts/compare_tokens.lua compares the tokenizers.
local function compare_language_model(name, family, path)
  local folder = program.try(family.open, path)
  local model = program.try(family.read_model, folder):to(device)
  local theirs = ask_pytorch("language", path)
  local ids = theirs.passage + 1
  compare_ids(name .. ": likeliest continuation", continue_greedily(model, ids[1]:tolist(), 20), theirs.greedy)
  if theirs.chat then
    local text = program.try(chat.format, folder, string.char(table.unpack(theirs.message:tolist())))
    local prompt = program.try(Tokenizer.read, folder, model.vocabulary_size):encode(text)
    compare_ids(name .. ": chat prompt", prompt, theirs.chat[1])
    compare_ids(name .. ": likeliest answer", continue_greedily(model, prompt, #theirs.answer), theirs.answer)
  end

  compare(name .. ": float32 logits", model(ids), theirs.float32)
  compare(name .. ": float32 logits, by the cache", logits_by_cache(model, ids), theirs.float32)
  print(("      %s: float32 logits are off PyTorch's float64 ones by %.1e in neap, and %.1e in PyTorch"):format(
    name, distance(model(ids), theirs.float64), distance(theirs.float32, theirs.float64)))
  model:to "float64"
  compare(name .. ": float64 logits", model(ids), theirs.float64)
  compare(name .. ": float64 logits, by the cache", logits_by_cache(model, ids), theirs.float64)
  model:loss(ids):backward()
  compare(name .. ": float64 embedding's gradient", model:parameters()[1].grad, theirs.gradient)
end

if not (options.resnet or options.gpt2 or options.llama) or not options.resnet ~= not options.photo then
  program.fail "it needs --resnet DIR with --photo FILE, --gpt2 DIR or --llama DIR"
end
if options.resnet then compare_resnet() end
if options.gpt2 then compare_language_model("GPT-2", gpt2, options.gpt2) end
if options.llama then compare_language_model("Llama", llama, options.llama) end
os.exit(all_agree, true)
