-- Llama, with the layers' names that the transformers library uses.
local neap = require "neap"
local language = require "lib.language"
local pretrained = require "lib.pretrained"
local nn, F = neap.nn, neap.nn.functional

local llama = {}

---@type examples.Source
local SOURCE = {
  repository = "HuggingFaceTB/SmolLM2-135M-Instruct",
  files = { "config.json", "model.safetensors", "tokenizer.json" },
  extras = { "generation_config.json", "tokenizer_config.json" },
}

-- nn.Linear without the random start, which takes longer than reading the file that fills it.
local Projection = nn.Module:extend "Projection"

function Projection:init(inputs, outputs, has_bias, dtype)
  self.weight = nn.Parameter(neap.empty({ outputs, inputs }, { dtype = dtype }))
  self.bias = has_bias and nn.Parameter(neap.empty({ outputs }, { dtype = dtype })) or nil
end

function Projection:forward(x) return F.linear(x, self.weight, self.bias) end

local function norm(config) return nn.RMSNorm(config.width, config.epsilon, { dtype = config.dtype }) end

-- The angle by which each pair of a head's features turns at each position. It is float32 whatever the weights are,
-- so it is no buffer, which `to` would round.
local function rotary_angles(config, first, count, device)
  local options = { dtype = "float32", device = device }
  local rates = 1 / config.theta ^ (neap.arange(0, config.head_width, 2, options) / config.head_width)
  local stretch = config.stretch
  if stretch then -- Llama 3 slows the pairs that turned few times within the context of its first training.
    local turns = rates * (stretch.context / (2 * math.pi))
    local kept = ((turns - stretch.low) / (stretch.high - stretch.low)):clamp(0, 1)
    rates = (1 - kept) * rates / stretch.factor + kept * rates
  end
  local angles = neap.arange(first, first + count, options):unsqueeze(2) * rates
  return neap.cat({ angles, angles }, 2)
end

local Attention = nn.Module:extend "Attention"

function Attention:init(config)
  local all, shared = config.heads * config.head_width, config.key_heads * config.head_width
  self.head_width, self.dropout = config.head_width, config.attention_dropout or 0
  self.q_proj = Projection(config.width, all, config.attention_bias, config.dtype)
  self.k_proj = Projection(config.width, shared, config.attention_bias, config.dtype)
  self.v_proj = Projection(config.width, shared, config.attention_bias, config.dtype)
  self.o_proj = Projection(all, config.width, config.attention_bias, config.dtype)
end

local function heads(x, width) return x:unflatten(-1, { -1, width }):transpose(2, 3) end

local function turn(x, half, place)
  return x * place.cos + neap.cat({ -x:narrow(-1, half + 1, half), x:narrow(-1, 1, half) }, -1) * place.sin
end

local function append(store, new, place)
  store:narrow(3, place.past + 1, place.count):copy_(new)
  return store:narrow(3, 1, place.past + place.count)
end

-- `place` says which positions `x` has. `stores` hold the keys and values of the earlier ones, and gain those of `x`.
function Attention:forward(x, place, stores)
  local width = self.head_width
  local query = turn(heads(self.q_proj(x), width), width // 2, place)
  local key, value = turn(heads(self.k_proj(x), width), width // 2, place), heads(self.v_proj(x), width)
  if stores then key, value = append(stores.keys, key, place), append(stores.values, value, place) end
  local attended = F.scaled_dot_product_attention(query, key, value, {
    attn_mask = place.mask, is_causal = place.past == 0, enable_gqa = true,
    dropout_p = self.training and self.dropout or 0,
  })
  return self.o_proj(attended:transpose(2, 3):flatten(3))
end

local Layer = nn.Module:extend "Layer"

function Layer:init(config)
  self.self_attn = Attention(config)
  self.mlp = nn.ModuleDict() -- filled in turn, since a PyTorch optimizer's state goes by that order
  self.mlp.gate_proj = Projection(config.width, config.hidden, config.mlp_bias, config.dtype)
  self.mlp.up_proj = Projection(config.width, config.hidden, config.mlp_bias, config.dtype)
  self.mlp.down_proj = Projection(config.hidden, config.width, config.mlp_bias, config.dtype)
  self.input_layernorm = norm(config)
  self.post_attention_layernorm = norm(config)
end

function Layer:forward(x, place, stores)
  x = x + self.self_attn(self.input_layernorm(x), place, stores)
  local mlp, normed = self.mlp, self.post_attention_layernorm(x)
  return x + mlp.down_proj(F.silu(mlp.gate_proj(normed)) * mlp.up_proj(normed))
end

---Its weights have no values until they are filled.
local Llama = nn.Module:extend "Llama"
llama.Llama = Llama

function Llama:init(config)
  self.config, self.context, self.vocabulary_size = config, config.context, config.vocabulary_size
  local embedding = neap.empty({ config.vocabulary_size, config.width }, { dtype = config.dtype })
  local layers = nn.ModuleList()
  for _ = 1, config.depth do layers:append(Layer(config)) end
  self.model = nn.ModuleDict()
  self.model.embed_tokens = nn.Embedding.from_pretrained(embedding, { freeze = false })
  self.model.layers = layers
  self.model.norm = norm(config)
  self.lm_head = Projection(config.width, config.vocabulary_size, false, config.dtype)
  if config.is_tied then self.lm_head.weight = self.model.embed_tokens.weight end
end

---Room for the keys and values of `capacity` positions, for use under `no_grad`.
---@param batch_size integer
---@param capacity integer
---@return table cache
function Llama:new_cache(batch_size, capacity)
  local config, weight, cache = self.config, self.lm_head.weight, { length = 0 }
  local shape = { batch_size, config.key_heads, capacity, config.head_width }
  local options = { dtype = weight.dtype, device = weight.device }
  for i = 1, config.depth do cache[i] = { keys = neap.zeros(shape, options), values = neap.zeros(shape, options) } end
  return cache
end

---@param ids any batch x position, counting from 1
---@param cache? table from `new_cache`; with it, `ids` go on from those of the calls before
---@return any features batch x position x width
function Llama:features(ids, cache)
  local x, past, count = self.model.embed_tokens(ids), cache and cache.length or 0, ids:size(2)
  local angles = rotary_angles(self.config, past, count, x.device)
  local place = { past = past, count = count, cos = angles:cos():to(x.dtype), sin = angles:sin():to(x.dtype) }
  -- is_causal lines the first query up with the first key, which is wrong once there are earlier keys.
  if past > 0 and count > 1 then
    place.mask = neap.ones(count, past + count, { dtype = "bool", device = x.device }):tril(past)
  end
  for i, layer in ipairs(self.model.layers) do x = layer(x, place, cache and cache[i]) end
  if cache then cache.length = past + count end
  return self.model.norm(x)
end

function Llama:logits(features) return self.lm_head(features) end

function Llama:forward(ids, cache) return self:logits(self:features(ids, cache)) end

Llama.loss, Llama.generate = language.loss, language.generate

local function positive(folder, name, default)
  return folder:setting(name, "a number above 0", function(value) return type(value) == "number" and value > 0 end,
    default)
end

local function switch(folder, name)
  return folder:setting(name, "true or false", function(value) return type(value) == "boolean" end, false)
end

-- transformers 5 writes rope_parameters, with rope_theta inside. Before it they were rope_scaling and rope_theta.
local function read_rotation(folder)
  local group = folder.config.rope_scaling ~= nil and "rope_scaling" or "rope_parameters"
  local given = folder:setting(group, "an object", function(value) return type(value) == "table" end, {})
  for _, name in ipairs { "partial_rotary_factor", group .. ".partial_rotary_factor" } do folder:insist(name, 1) end
  folder:insist("rope_interleaved", false)
  local theta = positive(folder, given.rope_theta and group .. ".rope_theta" or "rope_theta", 10000)
  local kind = folder:setting(group .. (given.type and not given.rope_type and ".type" or ".rope_type"),
    "default or llama3", function(value) return value == "default" or value == "llama3" end, "default")
  if kind == "default" then return theta end
  local low = positive(folder, group .. ".low_freq_factor")
  return theta, {
    factor = positive(folder, group .. ".factor"),
    context = folder:count(group .. ".original_max_position_embeddings", 1 << 24),
    low = low,
    high = folder:setting(group .. ".high_freq_factor", "above low_freq_factor", function(value)
      return type(value) == "number" and value > low
    end),
  }
end

local function read_config(folder)
  folder:insist("hidden_act", "silu")
  for _, name in ipairs { "quantization_config", "sliding_window", "auto_map" } do
    folder:setting(name, "absent, as it is not implemented", function(value) return value == nil end)
  end
  local width, head_count = folder:count("hidden_size", 1 << 15), folder:count("num_attention_heads", 1024)
  local theta, stretch = read_rotation(folder)
  return {
    width = width,
    hidden = folder:count("intermediate_size", 1 << 17),
    depth = folder:count("num_hidden_layers", 256),
    heads = head_count,
    key_heads = folder:setting("num_key_value_heads", "a divisor of num_attention_heads", function(value)
      return math.type(value) == "integer" and value >= 1 and head_count % value == 0
    end, head_count),
    head_width = folder:setting("head_dim", "an even number from 2 to 1024", function(value)
      return math.type(value) == "integer" and value >= 2 and value <= 1024 and value % 2 == 0
    end, width // head_count),
    context = folder:count("max_position_embeddings", 1 << 24, 2048),
    vocabulary_size = folder:count("vocab_size", 1 << 20),
    epsilon = folder:fraction("rms_norm_eps", 1e-6),
    theta = theta,
    stretch = stretch,
    attention_dropout = folder:fraction("attention_dropout", 0),
    attention_bias = switch(folder, "attention_bias"),
    mlp_bias = switch(folder, "mlp_bias"),
    is_tied = switch(folder, "tie_word_embeddings"),
  }
end

---@param path string?
---@return examples.Folder
function llama.open(path) return pretrained.open(path, SOURCE, "model_type", "llama") end

---@param folder examples.Folder
---@param dtype? string of the weights in memory; float32 by default
---@return any model
function llama.read_model(folder, dtype)
  local config, path, state = read_config(folder), folder:weights_file(), {}
  config.dtype = dtype
  for name, tensor in pairs(pretrained.read_weights(path)) do
    if not name:find "%.rotary_emb%.inv_freq$" then state[name] = tensor end -- which old files keep
  end
  return pretrained.fill(Llama(config), state, path)
end

---The tokens at which the model stops writing.
---@param folder examples.Folder
---@return table<integer, boolean> is_end by id, counting from 1
function llama.read_ends(folder)
  local ids = folder:has "generation_config.json" and folder:read_object "generation_config.json".eos_token_id
    or folder.config.eos_token_id
  local is_end = {}
  for _, id in ipairs(type(ids) == "table" and ids or { ids }) do
    if math.type(id) ~= "integer" then error(folder.path .. ": eos_token_id must be an id or a list of ids", 0) end
    is_end[id + 1] = true
  end
  return is_end
end

return llama
