-- GPT-2, from a folder of Hugging Face weights, continues a prompt. With --train it first learns from a text.
--
--   hf download distilbert/distilgpt2 config.json model.safetensors tokenizer.json --local-dir distilgpt2
--   scripts/run examples/gpt2.lua --model distilgpt2 --prompt "The lighthouse keeper" [--help]
package.path = (arg[0]:match ".*/" or "") .. "?.lua;" .. package.path
local neap = require "neap"
local gpt2 = require "lib.gpt2"
local pretrained = require "lib.pretrained"
local program = require "lib.program"
local Tokenizer = require "lib.tokenizer"
local writer = require "lib.writer"

local options = program.start {
  { "model", "DIR", help = "the folder of distilbert/distilgpt2, or of another GPT-2" },
  { "weights", "FILE", help = "a file from --save, to use instead of the folder's weights" },
  { "prompt", "TEXT", help = "the text to continue (default: the start of a document)" },
  { "tokens", "N", help = "the most tokens to add", default = 40, quick = 10 },
  { "temperature", "X", help = "higher is more varied; 0 takes the likeliest token", default = 0.8 },
  { "top-k", "N", help = "how many of the likeliest tokens may be drawn", default = 40 },
  { "seed", "N", help = "of the random numbers", default = 1 },
  { "train", "FILE", help = "a UTF-8 text to fine-tune on, whose last tenth is held out" },
  { "steps", "N", help = "training steps", default = 100, quick = 10 },
  { "batch-size", "N", help = "passages in a step", default = 4, quick = 2 },
  { "context", "N", help = "tokens in a passage", default = 128, quick = 32 },
  { "lr", "X", help = "the first learning rate", default = 1e-4 },
  { "save", "FILE", help = "the .safetensors file for the fine-tuned weights" },
}
neap.manual_seed(options.seed)

if options.save then
  if not options.train then program.fail "--save needs --train" end
  program.try(pretrained.check_destination, options.save)
end
local folder = program.try(gpt2.open, options.model)
local model = program.try(gpt2.read_model, folder, options.weights):to(options.device)
local tokenizer = program.try(Tokenizer.read, folder, model.vocabulary_size)
local end_of_text = tokenizer.added["<|endoftext|>"]
  or program.fail("%s has no token <|endoftext|>", folder:file "tokenizer.json")

if options.prompt and not utf8.len(options.prompt) then program.fail "the prompt is not UTF-8" end
local prompt = options.prompt and tokenizer:encode_document(options.prompt) or { end_of_text }
writer.check_room(model, prompt, options)

if options.train then writer.fine_tune(model, tokenizer, options, function() return model:state_dict() end) end
io.write(program.printable(options.prompt or ""))
writer.continue(model, tokenizer, prompt, { [end_of_text] = true }, options)
