-- Compares the examples' tokenizer with Hugging Face's, on seeded texts and on every code point.
-- From the repository's root, with a Python that has tokenizers and numpy:
--
--   [PYTHON=python3] scripts/run scripts/compare_tokens.lua --model DIR
package.path = "examples/?.lua;" .. package.path
local ask = require "spec.support.oracle"
local pretrained = require "lib.pretrained"
local program = require "lib.program"
local Tokenizer = require "lib.tokenizer"

local options = program.start { { "model", "DIR", help = "a folder with a tokenizer.json" } }
local folder = pretrained.folder(options.model or program.fail "it needs --model DIR")
local tokenizer = program.try(Tokenizer.read, folder, math.maxinteger)
local theirs = ask("compare_tokens.py", ".npz", folder:file "tokenizer.json")
  or program.fail "the reference did not run: set PYTHON to an interpreter with tokenizers and numpy"

local texts, rows = theirs.texts:split(theirs.text_lengths:tolist()), (theirs.ids + 1):split(theirs.id_counts:tolist())
local wrong = 0
for i, bytes in ipairs(texts) do
  local text = string.char(table.unpack(bytes:tolist()))
  if table.concat(tokenizer:encode_document(text), " ") ~= table.concat(rows[i]:tolist(), " ") then
    wrong = wrong + 1
    if wrong <= 5 then print(program.printable(("differs on text %d: %q"):format(i, text:sub(1, 100)))) end
  end
end
print(("the ids differ on %d of %d texts, which have %d tokens"):format(wrong, #texts, #theirs.ids))
os.exit(wrong == 0, true)
