-- GPT-2, with the layers' names that the transformers library uses.
local neap = require "neap"
local language = require "lib.language"
local pretrained = require "lib.pretrained"
local nn, F = neap.nn, neap.nn.functional

local gpt2 = {}

---@type examples.Source
local SOURCE = {
  repository = "distilbert/distilgpt2", files = { "config.json", "model.safetensors", "tokenizer.json" },
}

-- A linear layer whose weight is inputs x outputs, as GPT-2's files have it. The file fills every parameter.
local Projection = nn.Module:extend "Projection"

function Projection:init(inputs, outputs)
  self.weight = nn.Parameter(neap.empty(inputs, outputs))
  self.bias = nn.Parameter(neap.empty(outputs))
end

function Projection:forward(x) return F.linear(x, self.weight.T, self.bias) end

local Attention = nn.Module:extend "Attention"

function Attention:init(config)
  self.heads, self.dropout = config.heads, config.attention_dropout
  self.c_attn = Projection(config.width, 3 * config.width)
  self.c_proj = Projection(config.width, config.width)
end

-- `past` holds the keys and values of earlier positions, and gains those of `x`.
function Attention:forward(x, past)
  -- Each of the three is batch x head x position x feature.
  local query, key, value =
    table.unpack(self.c_attn(x):unflatten(-1, { 3, self.heads, -1 }):permute(3, 1, 4, 2, 5):unbind())
  if past then
    if past.key then key, value = neap.cat({ past.key, key }, 3), neap.cat({ past.value, value }, 3) end
    past.key, past.value = key, value
  end
  -- is_causal lines the first query up with the first key, which is wrong once there are earlier keys.
  local new, all = query:size(3), key:size(3)
  local mask = new > 1 and all > new and neap.ones(new, all, { dtype = "bool", device = x.device }):tril(all - new)
  local attended = F.scaled_dot_product_attention(query, key, value,
    { attn_mask = mask or nil, is_causal = new == all, dropout_p = self.training and self.dropout or 0 })
  return self.c_proj(attended:transpose(2, 3):flatten(3))
end

local Block = nn.Module:extend "Block"

function Block:init(config)
  self.ln_1 = nn.LayerNorm(config.width, config.epsilon)
  self.attn = Attention(config)
  self.ln_2 = nn.LayerNorm(config.width, config.epsilon)
  self.mlp = { c_fc = Projection(config.width, config.hidden), c_proj = Projection(config.hidden, config.width) }
  self.dropout = nn.Dropout(config.residual_dropout)
end

function Block:forward(x, past)
  x = x + self.dropout(self.attn(self.ln_1(x), past))
  return x + self.dropout(self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), "tanh")))
end

local GPT2 = nn.Module:extend "GPT2"

function GPT2:init(config)
  self.context, self.vocabulary_size = config.context, config.vocabulary_size
  self.wte = nn.Embedding.from_pretrained(neap.empty(config.vocabulary_size, config.width), { freeze = false })
  self.wpe = nn.Embedding.from_pretrained(neap.empty(config.context, config.width), { freeze = false })
  self.dropout = nn.Dropout(config.embedding_dropout)
  self.h = nn.ModuleList()
  for _ = 1, config.depth do self.h:append(Block(config)) end
  self.ln_f = nn.LayerNorm(config.width, config.epsilon)
end

---@param ids any batch x position, counting from 1
---@param cache? table empty at first; with it, `ids` go on from those of the calls before
---@return any features batch x position x width
function GPT2:features(ids, cache)
  local done = cache and cache[1] and cache[1].key:size(3) or 0
  local x = self.dropout(self.wte(ids) + self.wpe.weight:narrow(1, done + 1, ids:size(2)))
  for i, block in ipairs(self.h) do
    if cache then cache[i] = cache[i] or {} end
    x = block(x, cache and cache[i])
  end
  return self.ln_f(x)
end

-- The last layer shares the embedding's weight.
function GPT2:logits(features) return F.linear(features, self.wte.weight) end

function GPT2:forward(ids, cache) return self:logits(self:features(ids, cache)) end

-- This cache grows as it is used.
function GPT2.new_cache() return {} end

GPT2.loss, GPT2.generate = language.loss, language.generate

local function read_config(folder)
  folder:insist("activation_function", "gelu_new")
  folder:insist("scale_attn_weights", true)
  folder:insist("scale_attn_by_inverse_layer_idx", false)
  folder:insist("tie_word_embeddings", true)
  local width = folder:count("n_embd", 4096)
  return {
    width = width,
    hidden = folder:count("n_inner", 16384, 4 * width),
    depth = folder:count("n_layer", 96),
    heads = folder:setting("n_head", "a divisor of n_embd", function(value)
      return math.type(value) == "integer" and value >= 1 and width % value == 0
    end),
    context = folder:count("n_positions", 1 << 16),
    vocabulary_size = folder:count("vocab_size", 1 << 20),
    epsilon = folder:fraction("layer_norm_epsilon", 1e-5),
    attention_dropout = folder:fraction("attn_pdrop", 0.1),
    embedding_dropout = folder:fraction("embd_pdrop", 0.1),
    residual_dropout = folder:fraction("resid_pdrop", 0.1),
  }
end

---@param path string?
---@return examples.Folder
function gpt2.open(path) return pretrained.open(path, SOURCE, "model_type", "gpt2") end

---@param folder examples.Folder
---@param path? string a file to read instead of the folder's weights
---@return any model
function gpt2.read_model(folder, path)
  local config, state = read_config(folder), {}
  path = path or folder:weights_file()
  -- Files differ in a prefix, and in whether they keep the causal masks and the shared weight's second name.
  for name, tensor in pairs(pretrained.read_weights(path)) do
    local is_spare = name:find "%.attn%.bias$" or name:find "%.masked_bias$" or name == "lm_head.weight"
    if not is_spare then state[name:gsub("^transformer%.", "")] = tensor end
  end
  return pretrained.fill(GPT2(config), state, path)
end

return gpt2
