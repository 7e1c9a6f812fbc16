-- Writes folders like those of the Hugging Face Hub, for tiny models with made-up weights. Names and shapes are
-- spelled out here, apart from the examples' code.
local neap = require "neap"

local tiny = {}

function tiny.write(path, bytes)
  assert(io.open(path, "wb")):write(bytes):close()
  return path
end

-- Replaces the first place of each key in a text by its value.
function tiny.edit(text, edits)
  for old, new in pairs(edits) do
    local first, last = assert(text:find(old, 1, true))
    text = text:sub(1, first - 1) .. new .. text:sub(last + 1)
  end
  return text
end

-- Values that look random, are within `spread` of `centre`, and depend only on the name.
local function made_up(name, shape, centre, spread)
  local seed, count = 0, 1
  for i = 1, #name do seed = (31 * seed + name:byte(i)) % 1009 end
  for _, size in ipairs(shape) do count = count * size end
  local steps = neap.arange(count) + seed
  return (centre + spread * ((steps * steps * 7919 + steps) % 2003 - 1001):to "float32" / 1001):view(shape)
end

local function maker(weights)
  return function(name, shape, centre, spread) weights[name] = made_up(name, shape, centre, spread) end
end

tiny.RESNET_CONFIG = [[{
  "architecture": "resnet18", "num_classes": 6, "num_features": 32,
  "pretrained_cfg": { "input_size": [3, 40, 40], "interpolation": "bicubic", "crop_pct": 0.95,
    "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225] }
}]]

function tiny.resnet_weights()
  local weights = {}
  local add = maker(weights)
  local function normed(convolution, norm, outputs, inputs, size)
    add(convolution .. ".weight", { outputs, inputs, size, size }, 0, 2 / (size * inputs ^ 0.5))
    for name, centre in pairs { weight = 1, bias = 0, running_mean = 0, running_var = 1 } do
      add(norm .. "." .. name, { outputs }, centre, 0.3)
    end
    weights[norm .. ".num_batches_tracked"] = neap.tensor(7)
  end
  normed("conv1", "bn1", 64, 3, 7)
  for stage, width in ipairs { 4, 8, 16, 32 } do
    local layer, inputs = "layer" .. stage, stage == 1 and 64 or width // 2
    for _, place in ipairs { "0.%s1", "0.%s2", "1.%s1", "1.%s2" } do
      local name = layer .. "." .. place
      normed(name:format "conv", name:format "bn", width, place == "0.%s1" and inputs or width, 3)
    end
    normed(layer .. ".0.downsample.0", layer .. ".0.downsample.1", width, inputs, 1)
  end
  add("fc.weight", { 6, 32 }, 0, 0.2)
  add("fc.bias", { 6 }, 0, 0.2)
  return weights
end

function tiny.write_resnet(folder)
  tiny.write(folder .. "/config.json", tiny.RESNET_CONFIG)
  neap.save(tiny.resnet_weights(), folder .. "/model.safetensors")
end

function tiny.photo(height, width) return made_up("photo", { 3, height, width }, 128, 127):to "uint8" end

-- In the order of their ranks. "Ġ" is a space, and "Ã©" the two bytes of "é".
tiny.MERGES = { "Ġ t", "h e", "Ġt he", "a a", "b a", "a b", "aa aa", "ab a", "aa b", "' s", "Ġ Ġ", "Ã ©" }

-- Byte b has the id b, the merges follow, and the end of a text is last.
function tiny.tokenizer_json(merge_format)
  local entries, merges, hidden = {}, {}, 0
  for byte = 0, 255 do
    local code = byte
    if byte <= 32 or byte >= 127 and byte <= 160 or byte == 173 then code, hidden = 256 + hidden, hidden + 1 end
    entries[byte + 1] = ('"\\u%04x": %d'):format(code, byte)
  end
  for rank, merge in ipairs(tiny.MERGES) do
    entries[256 + rank] = ('"%s": %d'):format(merge:gsub(" ", ""), 255 + rank)
    merges[rank] = (merge_format or '"%s %s"'):format(merge:match "(.*) (.*)")
  end
  return ([[{
    "added_tokens": [{ "id": 268, "content": "<|endoftext|>", "special": true }], "normalizer": null,
    "pre_tokenizer": { "type": "ByteLevel", "add_prefix_space": false },
    "model": { "vocab": { %s, "<|endoftext|>": 268 }, "merges": [%s] }
  }]]):format(table.concat(entries, ", "), table.concat(merges, ", "))
end

tiny.GPT2_CONFIG = [[{
  "model_type": "gpt2", "activation_function": "gelu_new", "n_embd": 16, "n_head": 2, "n_layer": 2, "n_inner": null,
  "n_positions": 48, "vocab_size": 269, "layer_norm_epsilon": 0.001
}]]

function tiny.gpt2_weights()
  local weights = {}
  local add = maker(weights)
  local function layer(name, shape)
    add("transformer." .. name .. ".weight", shape, #shape == 1 and 1 or 0, 0.5)
    add("transformer." .. name .. ".bias", { shape[#shape] }, 0, 0.2)
  end
  add("transformer.wte.weight", { 269, 16 }, 0, 0.5)
  add("transformer.wpe.weight", { 48, 16 }, 0, 0.5)
  for _, block in ipairs { "h.0.", "h.1." } do
    for name, shape in pairs {
      ln_1 = { 16 }, ["attn.c_attn"] = { 16, 48 }, ["attn.c_proj"] = { 16, 16 },
      ln_2 = { 16 }, ["mlp.c_fc"] = { 16, 64 }, ["mlp.c_proj"] = { 64, 16 },
    } do
      layer(block .. name, shape)
    end
    weights["transformer." .. block .. "attn.bias"] = neap.ones(1, 1, 48, 48):tril()
  end
  layer("ln_f", { 16 })
  return weights
end

function tiny.write_gpt2(folder)
  tiny.write(folder .. "/config.json", tiny.GPT2_CONFIG)
  tiny.write(folder .. "/tokenizer.json", tiny.tokenizer_json())
  neap.save(tiny.gpt2_weights(), folder .. "/model.safetensors")
end

-- It has each variation: grouped heads, a head_dim of its own, biases, and rates in all three of Llama 3's bands.
tiny.LLAMA_CONFIG = [[{
  "model_type": "llama", "hidden_act": "silu", "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2,
  "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6, "max_position_embeddings": 160, "vocab_size": 269,
  "rms_norm_eps": 0.001, "attention_bias": true, "mlp_bias": true, "tie_word_embeddings": true, "eos_token_id": 268,
  "rope_theta": 50.0, "rope_scaling": { "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 48 }
}]]

function tiny.llama_weights()
  local weights = {}
  local add = maker(weights)
  add("model.embed_tokens.weight", { 269, 16 }, 0, 0.5)
  for _, layer in ipairs { "model.layers.0.", "model.layers.1." } do
    for name, shape in pairs {
      ["self_attn.q"] = { 24, 16 }, ["self_attn.k"] = { 12, 16 }, ["self_attn.v"] = { 12, 16 },
      ["self_attn.o"] = { 16, 24 }, ["mlp.gate"] = { 24, 16 }, ["mlp.up"] = { 24, 16 }, ["mlp.down"] = { 16, 24 },
    } do
      add(layer .. name .. "_proj.weight", shape, 0, 0.5)
      add(layer .. name .. "_proj.bias", { shape[1] }, 0, 0.2)
    end
    add(layer .. "input_layernorm.weight", { 16 }, 1, 0.5)
    add(layer .. "post_attention_layernorm.weight", { 16 }, 1, 0.5)
  end
  add("model.norm.weight", { 16 }, 1, 0.5)
  return weights
end

function tiny.write_llama(folder)
  tiny.write(folder .. "/config.json", tiny.LLAMA_CONFIG)
  tiny.write(folder .. "/tokenizer.json", tiny.tokenizer_json())
  neap.save(tiny.llama_weights(), folder .. "/model.safetensors")
end

return tiny
