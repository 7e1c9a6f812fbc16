-- Cuts text into the words within which a tokenizer merges, as the pre_tokenizer of a tokenizer.json says.
local unicode = require "lib.unicode"
local _, regex = pcall(require, "rex_pcre2") -- whose absence the tokenizer reports

local words = {}

-- A word is a contraction's ending, or a run of letters, digits or other signs with the space before it, or a run of
-- spaces less the one that the next word takes.
local GPT2 = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]
-- The files' patterns are for another engine, so only one that is known to mean the same to PCRE2 is taken.
local LLAMA3 = [[(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*]]
  .. [[|\s*[\r\n]+|\s+(?!\S)|\s+]]

-- Without this flag, PCRE2 checks all the remaining text again for each word.
local NO_UTF_CHECK = 0x40000000

local function ranges(class) return (unicode[class]:gsub("%x+", "\\x{%0}"):gsub("%s", "")) end

local function spell_classes(pattern)
  local inside = { ["\\p{L}"] = ranges "letter", ["\\p{N}"] = ranges "number", ["\\s"] = ranges "space" }
  local function replace(text, format)
    for name, class in pairs(inside) do text = text:gsub(name, format:format(class)) end
    return text
  end
  return replace(pattern:gsub("\\S", "[^\\s]"):gsub("%b[]", function(set) return replace(set, "%s") end), "[%s]")
end

-- Gives each step's pattern, whose matches must cover any text. Returns whether the last step spells bytes.
local function add_patterns(patterns, step, check)
  local kind = type(step) == "table" and step.type
  if kind == "Sequence" and type(step.pretokenizers) == "table" then
    local is_bytes = false
    for _, inner in ipairs(step.pretokenizers) do
      check(not is_bytes, "a pre_tokenizer after ByteLevel is not implemented")
      is_bytes = add_patterns(patterns, inner, check)
    end
    return is_bytes
  elseif kind == "ByteLevel" then
    check(not step.add_prefix_space, "the pre_tokenizer's add_prefix_space is not implemented")
    if step.use_regex ~= false then patterns[#patterns + 1] = spell_classes(GPT2) end
  elseif kind == "Digits" then
    local digit = ranges "digit"
    patterns[#patterns + 1] = ("[%s]%s|[^%s]+"):format(digit, step.individual_digits and "" or "+", digit)
  else
    check(kind == "Split", "the pre_tokenizer %s is not implemented", kind or "null")
    check(type(step.pattern) == "table" and step.pattern.Regex == LLAMA3 and step.behavior == "Isolated"
      and not step.invert, "the pre_tokenizer Split is implemented only as Llama 3 has it")
    patterns[#patterns + 1] = spell_classes(LLAMA3)
  end
  return kind == "ByteLevel"
end

---@param description any the file's pre_tokenizer
---@param check fun(holds: any, format: string, ...: any)
---@return fun(text: string, take: fun(word: string)) cut for text that is valid UTF-8
function words.cutter(description, check)
  local patterns = {}
  check(add_patterns(patterns, description, check), "a pre_tokenizer without ByteLevel is not implemented")
  for i, pattern in ipairs(patterns) do patterns[i] = regex.new("(*UTF)" .. pattern) end
  local function cut(text, take, step)
    if step > #patterns then return take(text) end
    for piece in regex.gmatch(text, patterns[step], nil, NO_UTF_CHECK) do cut(piece, take, step + 1) end
  end
  return function(text, take) cut(text, take, 1) end
end

return words
