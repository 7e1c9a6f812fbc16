-- examples/gpt2.lua, on a tiny model. scripts/compare_models.lua checks the real one.
local neap = require "neap"
local check = require "spec.support.check"
local example = require "spec.support.example"
local tiny = require "spec.support.tiny_models"
local gpt2, Tokenizer = example.require "lib.gpt2", example.require "lib.tokenizer"

local folder

local function write(name, bytes) return tiny.write(folder .. "/" .. name, bytes) end

local function read_tokenizer() return Tokenizer.read(gpt2.open(folder), 269) end

local function read_model() return gpt2.read_model(gpt2.open(folder)) end

local function list_of(iterator)
  local items = {}
  for item in iterator do items[#items + 1] = item end
  return items
end

before_each(function()
  folder = example.make_folder()
  tiny.write_gpt2(folder)
end)

after_each(function() example.remove_folder(folder) end)

describe("GPT-2", function()
  local IDS = { { 117, 258, 259, 266, 33, 260, 269, 1 } }
  -- From transformers on the same folder: the first token's logit at each position, and the likeliest continuation.
  local LOGITS = { -0.369400, -1.898851, -1.894249, -0.419511, -1.209530, -1.089340, -1.513564, -1.682043 }
  local GREEDY = { 181, 262, 72, 235, 262, 262, 262, 262, 262, 72 }

  for _, device in ipairs(check.devices) do
    it("gives transformers' logits, with a cache or without, on " .. device, function()
      local model, ids, cache, parts = read_model():to(device), neap.tensor(IDS, { device = device }), {}, {}
      check.values(LOGITS, model(ids)[{ 1, {}, 1 }], 1e-5)
      for i, run in ipairs(ids:split({ 3, 1, 4 }, 2)) do parts[i] = model(run, cache) end
      check.values(LOGITS, neap.cat(parts, 2)[{ 1, {}, 1 }], 1e-5)
    end)
  end

  it("continues greedily at temperature 0, near it, and with one candidate", function()
    local model = read_model()
    for _, choice in ipairs { { 0, 40 }, { 1e-300, 1000 }, { 5, 1 } } do
      check.leaves_nothing(function()
        assert.same(GREEDY, list_of(model:generate(IDS[1], #GREEDY, choice[1], choice[2])))
      end)
    end
  end)

  it("reads weights without the prefix, and with the shared one's second name", function()
    local weights = {}
    for name, tensor in pairs(tiny.gpt2_weights()) do weights[name:match "%.(.*)"] = tensor end
    weights["lm_head.weight"], weights["h.0.attn.masked_bias"] = weights["wte.weight"], neap.tensor(-1e4)
    neap.save(weights, folder .. "/model.safetensors")
    check.values(LOGITS, read_model()(neap.tensor(IDS))[{ 1, {}, 1 }], 1e-5)
  end)

  it("refuses a configuration that it does not implement, or that the weights do not fit", function()
    for cause, edit in pairs {
      ["activation_function must be gelu_new, and it is the text 'relu'"] = { "gelu_new", "relu" },
      ["n_embd must be a whole number from 1 to 4096, and it is the text '16'"] = { "16", '"16"' },
      ["n_head must be a divisor of n_embd, and it is 3"] = { '"n_head": 2', '"n_head": 3' },
      ["n_layer must be a whole number from 1 to 96, and it is missing"] = { "n_layer", "layers" },
      ["does not fit the model in config.json: 'h.2.ln_1.weight' is missing"] = { '"n_layer": 2', '"n_layer": 3' },
    } do
      write("config.json", (tiny.GPT2_CONFIG:gsub(edit[1], edit[2])))
      assert.error_matches(read_model, cause, 1, true)
    end
  end)
end)

describe("examples/gpt2.lua", function()
  local succeeds, fails = example.runners "examples/gpt2.lua"
  local TEXT = ("neap flows.\n"):rep(40)

  it("continues a prompt by its seed, and prints only plain UTF-8", function()
    local function sample(seed)
      return succeeds("--model", folder, "--prompt=é\27[2J", "--temperature=9", "--seed", seed)
    end
    local text = sample "1"
    assert.matches("^é%[2J.", text)
    assert.truthy(utf8.len(text))
    assert.not_matches("[\0-\8\11-\31\127]", text)
    assert.equal(text, sample "1")
    assert.not_equal(text, sample "2")
  end)

  it("learns a text from Windows, and saves weights that it reads again", function()
    local text, saved = write("text", "\u{FEFF}" .. TEXT:gsub("\n", "\r\n")), folder .. "/tuned.safetensors"
    local function continue(...)
      return succeeds("--model", folder, "--prompt=neap", "--temperature=0", "--quick", ...)
    end
    local output = continue("--train", text, "--steps=60", "--lr=0.03", "--save", saved)
    assert.matches(("training on %d tokens"):format(#read_tokenizer():encode(TEXT) * 9 // 10), output)
    assert.matches("\nneap flows.\nne\n$", output)
    assert.matches("^neap flows.\nne\n$", continue("--weights", saved))
  end)

  if check.devices[2] then
    it("learns a text on a GPU", function()
      local output = succeeds("--model", folder, "--prompt=neap", "--temperature=0", "--quick", "--device=cuda",
        "--train", write("text", TEXT), "--steps=60", "--lr=0.03")
      assert.matches("on cuda:0.*\nneap flows.\nne\n$", output)
    end)
  end

  it("names what is wrong with the folder", function()
    fails "it needs --model DIR. To get the model, run:\n  hf download distilbert/distilgpt2 config.json"
    fails("cannot open the folder 'distilbert/distilgpt2': No such file", "--model=distilbert/distilgpt2")
    fails("is a file, and the model is the folder", "--model", folder .. "/model.safetensors")
    write("tokenizer.json", (tiny.tokenizer_json():gsub("endoftext", "end")))
    fails("has no token <|endoftext|>", "--model", folder)
    write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n")
    fails("Git LFS pointer", "--model", folder)
    os.remove(folder .. "/tokenizer.json")
    fails("tokenizer.json: No such file", "--model", folder)
    os.rename(folder .. "/model.safetensors", folder .. "/pytorch_model.bin")
    fails("tokenizer.json: No such file", "--model", folder)
    os.remove(folder .. "/pytorch_model.bin")
    fails("model.safetensors: No such file", "--model", folder)
    write("config.json", tiny.RESNET_CONFIG)
    fails("holds resnet18, not distilbert/distilgpt2", "--model", folder)
    write("config.json", "{")
    fails("config.json: it is not JSON", "--model", folder)
  end)

  it("names what is wrong with the options and the text", function()
    local model, text = "--model=" .. folder, "--train=" .. write("text", TEXT)
    fails("--temperature must be a number of at least 0", model, "--temperature=-1")
    fails("the prompt is not UTF-8", model, "--prompt=caf\xE9")
    fails("the prompt's 9 tokens and --tokens 40 are past the model's limit of 48", model, "--prompt=123456789")
    fails("--context 128 is past the model's limit of 48", model, text)
    fails("has 2 tokens, and --context 32 needs at least 330", model, "--quick", "--train", write("short", "ok"))
    fails("is not UTF-8 text, at line 2", model, "--quick", "--train", write("latin", "tea\ncaf\xE9\n"))
    fails("cannot write", model, text, "--save", folder .. "/absent/tuned.safetensors")
  end)

  it("keeps an old file when the training diverges", function()
    local old = write("old.safetensors", "old")
    fails("diverged", "--model", folder, "--quick", "--train", write("text", TEXT), "--lr=1e30", "--save", old)
    assert.equal("old", example.read(old))
  end)
end)
