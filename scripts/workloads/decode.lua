-- The examples' Llama, of SmolLM2-135M's shape with random weights, decodes greedily with a cache of keys and values.
-- decode.py is the same model in PyTorch. Each prints a line for each dtype, with the median tokens a second.
--
--   neap scripts/workloads/decode.lua [LAYERS]
package.path = (arg[0]:match ".*/" or "") .. "../../examples/?.lua;" .. package.path
local neap = require "neap"
local Llama = require "lib.llama".Llama

local PROMPT, TOKENS = 64, 48
local CONFIG = {
  depth = tonumber(arg[1]) or 30, width = 576, hidden = 1536, heads = 9, key_heads = 3, head_width = 64,
  vocabulary_size = 49152, epsilon = 1e-5, theta = 1e5, is_tied = true,
}

-- As nn.Embedding and nn.Linear would start.
local function randomize(model)
  local _ <close> = neap.no_grad()
  for _, weight in ipairs(model:parameters()) do
    if weight:dim() == 2 then weight:uniform_(-weight:size(2) ^ -0.5, weight:size(2) ^ -0.5) end
  end
  model.model.embed_tokens.weight:normal_()
  return model
end

local function tokens_a_second(model)
  local _ <close> = neap.no_grad()
  local cache, durations = model:new_cache(1, PROMPT + TOKENS), {}
  local function next_logits(ids) return model:logits(model:features(ids, cache):select(2, -1)) end
  local logits = next_logits(neap.randint(1, CONFIG.vocabulary_size + 1, { 1, PROMPT }))
  for i = 1, TOKENS do
    local start = neap.clock()
    logits = next_logits(logits:argmax(-1, true))
    durations[i] = neap.clock() - start
  end
  assert(logits:isfinite():all():item(), "the logits are not finite, so the time means nothing")
  table.sort(durations)
  return 2 / (durations[TOKENS // 2] + durations[TOKENS // 2 + 1])
end

neap.manual_seed(1)
local model = randomize(Llama(CONFIG))
for _, dtype in ipairs { "float32", "bfloat16" } do
  print(("neap     %-9s %6.1f tokens a second"):format(dtype, tokens_a_second(model:to(dtype))))
end
