-- The methods that the language models share. A model has `features`, `logits` and `new_cache`.
local neap = require "neap"
local F = neap.nn.functional

local language = {}

---The mean loss at predicting each token of these passages from those before it.
---@param model any
---@param passages any batch x position
---@return any
function language.loss(model, passages)
  local logits = model(passages[{ {}, { 1, -2 } }]):flatten(1, 2)
  if logits.dtype == "bfloat16" then logits = logits:float() end -- or the loss would have 3 digits
  return F.cross_entropy(logits, passages[{ {}, { 2, -1 } }]:flatten())
end

local function draw(logits, temperature, top_k)
  if temperature == 0 then return logits:argmax():item() end
  local best, ids = logits:topk(math.min(top_k, #logits))
  -- The largest becomes 0, so that a tiny temperature cannot overflow.
  local chances = ((best:to "float64" - best[1]) / temperature):softmax(1)
  return ids[neap.multinomial(chances, 1)]:item()
end

---An iterator over the ids that follow a prompt. The cache lets each one cost a pass over one position.
---@param model any
---@param prompt integer[]
---@param count integer
---@param temperature number 0 takes the likeliest token
---@param top_k integer how many of the likeliest may be drawn
---@return fun(): integer?
function language.generate(model, prompt, count, temperature, top_k)
  local cache, unseen, device = model:new_cache(1, #prompt + count), prompt, model:parameters()[1].device
  return function()
    if count == 0 then return nil end
    local _ <close> = neap.no_grad()
    local features = model:features(neap.tensor({ unseen }, { device = device }), cache)
    unseen, count = { draw(model:logits(features[{ 1, -1 }]), temperature, top_k) }, count - 1
    return unseen[1]
  end
end

return language
