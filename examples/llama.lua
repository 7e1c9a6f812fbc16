-- A Llama, from a folder of Hugging Face weights, answers a message or continues a prompt. With --train it first
-- learns from a text, by LoRA.
--
--   hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json model.safetensors tokenizer.json \
--     generation_config.json tokenizer_config.json --local-dir smollm2
--   scripts/run examples/llama.lua --model smollm2 --chat "Why is the sea salty?" [--help]
package.path = (arg[0]:match ".*/" or "") .. "?.lua;" .. package.path
local neap = require "neap"
local chat = require "lib.chat"
local llama = require "lib.llama"
local lora = require "lib.lora"
local program = require "lib.program"
local Tokenizer = require "lib.tokenizer"
local writer = require "lib.writer"

local options = program.start {
  { "model", "DIR", help = "the folder of HuggingFaceTB/SmolLM2-135M-Instruct, or of another Llama" },
  { "dtype", "float32|bfloat16", help = "of the weights in memory", default = "float32" },
  { "adapter", "FILE", help = "a file from --save, to generate with or to train further" },
  { "chat", "TEXT", help = "a message to answer" },
  { "system", "TEXT", help = "instructions for --chat (default: the model's own)" },
  { "prompt", "TEXT", help = "a text to continue" },
  { "tokens", "N", help = "the most tokens to add", default = 200, quick = 10 },
  { "temperature", "X", help = "higher is more varied; 0 takes the likeliest token", default = 0.6 },
  { "top-k", "N", help = "how many of the likeliest tokens may be drawn", default = 40 },
  { "seed", "N", help = "of the random numbers", default = 1 },
  { "train", "FILE", help = "a UTF-8 text to fine-tune on, whose last tenth is held out" },
  { "rank", "N", help = "of a new adapter (default: 8)" },
  { "steps", "N", help = "training steps", default = 100, quick = 10 },
  { "batch-size", "N", help = "passages in a step", default = 4, quick = 2 },
  { "context", "N", help = "tokens in a passage", default = 128, quick = 32 },
  { "lr", "X", help = "the first learning rate", default = 1e-3 },
  { "save", "FILE", help = "the .safetensors file for the adapter" },
}
neap.manual_seed(options.seed)

for _, pair in ipairs { { "save", "train" }, { "rank", "train" }, { "system", "chat" } } do
  if options[pair[1]] and not options[pair[2]] then program.fail("--%s needs --%s", pair[1], pair[2]) end
end
if options.chat and options.prompt then program.fail "give --chat or --prompt, not both" end
if options.rank and options.adapter then program.fail "--rank is for a new adapter, and --adapter has its own" end
for _, name in ipairs { "chat", "system", "prompt" } do
  if options[name] and not utf8.len(options[name]) then program.fail("--%s is not UTF-8", name) end
end
if options.save then program.try(lora.check_destination, options.save) end
local folder = program.try(llama.open, options.model)
if not (options.chat or options.prompt or options.train) then program.fail "it needs --chat, --prompt or --train" end

local model = program.try(llama.read_model, folder, options.dtype):to(options.device)
local tokenizer = program.try(Tokenizer.read, folder, model.vocabulary_size)
local is_end = program.try(llama.read_ends, folder)

-- A chat template writes every special token itself.
local prompt = options.chat and tokenizer:encode(program.try(chat.format, folder, options.chat, options.system))
  or options.prompt and tokenizer:encode_document(options.prompt)
if prompt then writer.check_room(model, prompt, options) end

local adapter = options.adapter and program.try(lora.read, model, options.adapter)
if options.train then
  adapter = adapter or program.try(lora.attach, model, options.rank or 8)
  writer.fine_tune(model, tokenizer, options, function() return adapter:state_dict() end)
end
if prompt then
  io.write(program.printable(options.prompt or ""))
  writer.continue(model, tokenizer, prompt, is_end, options)
end
