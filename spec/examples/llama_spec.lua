-- examples/llama.lua, on a tiny model. scripts/compare_models.lua checks the real one.
local neap = require "neap"
local check = require "spec.support.check"
local example = require "spec.support.example"
local tiny = require "spec.support.tiny_models"
local chat, llama, lora = example.require "lib.chat", example.require "lib.llama", example.require "lib.lora"

local IDS = { { 117, 258, 259, 266, 33, 260, 269, 1 } }
-- From transformers on the same folder: the first token's logit at each position, the same without rope_scaling, and
-- the likeliest continuation.
local LOGITS = { 0.386578, -0.422248, 0.522366, 1.041148, 2.302363, 0.219632, -0.647579, 2.751971 }
local UNSCALED = { 0.386578, -0.390709, 0.238231, 0.973852, 2.161617, 0.278486, 0.023013, 2.831316 }
local GREEDY = { 152, 198, 152, 266, 266, 266, 266, 266, 266, 266 }

local TEMPLATE = "{% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %}"
  .. "{{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}"
  .. "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}{% endfor %}"
  .. "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"

local folder

local function write(name, bytes) return tiny.write(folder .. "/" .. name, bytes) end

local function read_model(edits, dtype)
  write("config.json", tiny.edit(tiny.LLAMA_CONFIG, edits or {}))
  return llama.read_model(llama.open(folder), dtype)
end

local function first_logits(model) return model(neap.tensor(IDS))[{ 1, {}, 1 }] end

before_each(function()
  folder = example.make_folder()
  tiny.write_llama(folder)
end)

after_each(function() example.remove_folder(folder) end)

describe("Llama", function()
  for _, device in ipairs(check.devices) do
    it("gives transformers' logits, with a cache or without, on " .. device, function()
      local _ <close> = neap.no_grad()
      local model, ids, parts = read_model():to(device), neap.tensor(IDS, { device = device }), {}
      check.values(LOGITS, model(ids)[{ 1, {}, 1 }], 1e-5)
      local cache = model:new_cache(1, 8)
      for i, run in ipairs(ids:split({ 3, 1, 4 }, 2)) do parts[i] = model(run, cache) end
      check.values(LOGITS, neap.cat(parts, 2)[{ 1, {}, 1 }], 1e-5)
    end)

    it("attaches an adapter where the model is, on " .. device, function()
      local model = read_model():to(device)
      for _, parameter in ipairs(lora.attach(model, 2):parameters()) do assert.equal(device, parameter.device) end
      check.values(LOGITS, model(neap.tensor(IDS, { device = device }))[{ 1, {}, 1 }], 1e-5)
    end)
  end

  it("continues as transformers does", function()
    local model, ids = read_model(), {}
    check.leaves_nothing(function()
      for id in model:generate(IDS[1], #GREEDY, 0, 1) do ids[#ids + 1] = id end
    end)
    assert.same(GREEDY, ids)
  end)

  it("lists its parameters in transformers' order, which an optimizer's state goes by", function()
    local names = {}
    for name in read_model():named_parameters() do
      names[#names + 1] = not name:find "layers.1" and name:match "([%a_]+)%.weight" or nil
    end
    assert.equal("embed_tokens q_proj k_proj v_proj o_proj gate_proj up_proj down_proj input_layernorm "
      .. "post_attention_layernorm norm", table.concat(names, " "))
  end)

  it("reads each form of the rotation's settings", function()
    local newer = { ['"rope_theta": 50.0, "rope_scaling": {'] = '"rope_parameters": { "rope_theta": 50,' }
    check.values(LOGITS, first_logits(read_model(newer)), 1e-5)
    check.values(LOGITS, first_logits(read_model { rope_type = "type" }), 1e-5)
    check.values(UNSCALED, first_logits(read_model { rope_scaling = "unused" }), 1e-5)
  end)

  it("reads shards, with a last layer of its own and an old file's rates", function()
    local weights, entries = tiny.llama_weights(), {}
    local rest = {
      ["lm_head.weight"] = -weights["model.embed_tokens.weight"],
      ["model.layers.0.self_attn.rotary_emb.inv_freq"] = neap.ones(3),
    }
    for file, shard in pairs { ["a.safetensors"] = weights, ["b.safetensors"] = rest } do
      neap.save(shard, folder .. "/" .. file)
      for name in pairs(shard) do entries[#entries + 1] = ('"%s": "%s"'):format(name, file) end
    end
    write("model.safetensors.index.json", ('{ "weight_map": { %s } }'):format(table.concat(entries, ", ")))
    os.remove(folder .. "/model.safetensors")
    check.values(LOGITS, -first_logits(read_model { ['embeddings": true'] = 'embeddings": false' }), 1e-5)
    assert.error_matches(read_model, "differ, but are one tied tensor")
  end)

  it("refuses by name a configuration that it does not implement, or that the weights do not fit", function()
    local function with(entry) return { ['"hidden_act"'] = entry .. ', "hidden_act"' } end
    for cause, edits in pairs {
      ["holds mistral, not"] = { ['"llama"'] = '"mistral"' },
      ["hidden_act must be silu, and it is the text 'gelu'"] = { silu = "gelu" },
      ["rope_scaling.rope_type must be default or llama3, and it is the text 'yarn'"] = { llama3 = "yarn" },
      ["rope_scaling.high_freq_factor must be above low_freq_factor"] = { ["4.0"] = "1.0" },
      ["partial_rotary_factor must be 1, and it is 0.5"] = with '"partial_rotary_factor": 0.5',
      ["rope_interleaved must be false"] = with '"rope_interleaved": true',
      ["quantization_config must be absent"] = with '"quantization_config": {}',
      ["sliding_window must be absent"] = with '"sliding_window": 4',
      ["num_key_value_heads must be a divisor"] = { ['value_heads": 2'] = 'value_heads": 3' },
      ["head_dim must be an even number"] = { ['dim": 6'] = 'dim": 5' },
      ["'lm_head.weight' is missing"] = { tie_word_embeddings = "unused" },
      ["down_proj.bias"] = { mlp_bias = "unused" },
    } do
      assert.error_matches(function() read_model(edits) end, cause, 1, true)
    end
  end)

  it("starts an adapter that changes nothing, and alone learns", function()
    for _, dtype in ipairs { "float32", "bfloat16" } do
      local model = read_model({}, dtype)
      local before, frozen = first_logits(model), model:parameters()
      local adapter = lora.attach(model, 2)
      assert.is_true(before:equal(first_logits(model)))
      model:loss(neap.tensor(IDS)):backward()
      for _, parameter in ipairs(frozen) do assert.is_nil(parameter.grad) end
      for _, parameter in ipairs(adapter:parameters()) do assert.equal("float32", parameter.grad.dtype) end
      assert.equal(16, #adapter:parameters())
    end
  end)
end)

describe("a chat prompt", function()
  local function format(template, system)
    write("chat_template.jinja", template)
    return chat.format(llama.open(folder), "100%1", system)
  end
  local TURNS = "<|im_start|>user\n100%1<|im_end|>\n<|im_start|>assistant\n"

  it("has the template's instructions, the user's, or none", function()
    local from_windows = "\u{FEFF}" .. TEMPLATE:gsub("\n", "\r\n") .. "\r\n"
    assert.equal("<|im_start|>system\nBe brief.<|im_end|>\n" .. TURNS, format(from_windows))
    assert.equal("<|im_start|>system\nRhyme.<|im_end|>\n" .. TURNS, format(TEMPLATE, "Rhyme."))
    assert.equal(TURNS, format((TEMPLATE:gsub("{%% if loop.-endif %%}", ""))))
  end)

  it("is refused for another template, even by a space", function()
    for _, edits in ipairs { { assistant = "assistant " }, { ["{% endfor"] = " {% endfor" }, { im_end = "eot" } } do
      assert.error_matches(function() format(tiny.edit(TEMPLATE, edits)) end, "is not SmolLM's")
    end
  end)
end)

describe("examples/llama.lua", function()
  local succeeds, fails = example.runners "examples/llama.lua"
  local TEXT = ("neap 🌊.\n"):rep(40)

  local function continue(...) return succeeds("--model", folder, "--prompt=neap", "--temperature=0", ...) end

  it("learns a text, and with the saved adapter writes whole characters up to an end token", function()
    local weights = tiny.llama_weights()
    weights["model.norm.weight"]:fill_(5) -- or the frozen last layer could never be sure of a token
    neap.save(weights, folder .. "/model.safetensors")
    local saved, text = folder .. "/adapter.safetensors", write("text", TEXT)
    local output = continue("--train", text, "--quick", "--steps=300", "--lr=0.01", "--tokens=6", "--save", saved)
    assert.matches("\nneap 🌊.\n$", output)
    assert.equal("neap \u{FFFD}\n", continue("--adapter", saved, "--tokens=2"))
    write("generation_config.json", ('{ "eos_token_id": [268, %d] }'):format(("."):byte()))
    assert.equal("neap 🌊\n", continue("--adapter", saved, "--tokens=40"))
    local further = continue("--adapter", saved, "--train", text, "--context=32", "--steps=1", "--tokens=1")
    assert.is_true(tonumber(further:match "(%S+) before") < tonumber(output:match "(%S+) before") / 2)
  end)

  if check.devices[2] then
    it("continues a prompt on a GPU as on the CPU", function()
      assert.equal(continue "--tokens=3", continue("--tokens=3", "--device=cuda"))
    end)
  end

  it("answers a message by its seed, and prints the answer alone", function()
    write("tokenizer_config.json", ('{ "chat_template": "%s" }'):format((TEMPLATE:gsub("\n", "\\n"))))
    local function answer(seed)
      return succeeds("--model", folder, "--chat=Hello", "--temperature=9", "--tokens=20", "--seed", seed)
    end
    local text = answer "1"
    assert.truthy(utf8.len(text))
    assert.not_matches("Hello", text)
    assert.equal(text, answer "1")
    assert.not_equal(text, answer "2")
  end)

  it("names what is wrong with the options, and keeps the model's weights", function()
    local model, weights = "--model=" .. folder, folder .. "/model.safetensors"
    local text = "--train=" .. write("text", TEXT)
    fails "hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json"
    fails("it needs --chat, --prompt or --train", model)
    fails("--system needs --chat", model, "--system=Rhyme.")
    fails("--chat is not UTF-8", model, "--chat=caf\xE9")
    fails("has no chat template", model, "--chat=Hello")
    fails("the prompt's 1 tokens and --tokens 200 are past the model's limit of 160", model, "--prompt=a")
    fails("is not an adapter from --save", model, text, "--adapter", weights)
    fails("a rank of 17 is past the model's width of 16", model, text, "--rank=17")
    fails("holds weights that are not an adapter", model, text, "--save", weights)
  end)
end)
