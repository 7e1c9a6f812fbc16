-- examples/lib/tokenizer.lua, on a tiny vocabulary. scripts/compare_tokens.lua checks real ones.
local neap = require "neap"
local example = require "spec.support.example"
local tiny = require "spec.support.tiny_models"
local pretrained, Tokenizer = example.require "lib.pretrained", example.require "lib.tokenizer"

local BYTE_LEVEL = '{ "type": "ByteLevel", "add_prefix_space": false }'

local folder

local function read_tokenizer(edits, merge_format)
  tiny.write(folder .. "/tokenizer.json", tiny.edit(tiny.tokenizer_json(merge_format), edits or {}))
  return Tokenizer.read(pretrained.folder(folder), 271)
end

local function sequence(first, second)
  return ('{ "type": "Sequence", "pretokenizers": [%s, %s] }'):format(first, second)
end

local function assert_cuts(tokenizer, cuts)
  for _, cut in ipairs(cuts) do
    local words = {}
    tokenizer.cut(cut:gsub("|", ""), function(word) words[#words + 1] = word end)
    assert.equal(cut, table.concat(words, "|"))
  end
end

before_each(function() folder = example.make_folder() end)

after_each(function() example.remove_folder(folder) end)

describe("the tokenizer", function()
  local function pieces(tokenizer, text)
    local parts = {}
    for i, id in ipairs(tokenizer:encode(text)) do parts[i] = tokenizer:decode { id } end
    return table.concat(parts, "|")
  end

  it("cuts words at contractions, spaces and Unicode's classes", function()
    assert_cuts(read_tokenizer(), {
      "he|'d|'ve| IT|'|S| '|tis| it|’|s", "  | a| | b|\n|\n|c|\t| d|  ", " naïve|½2|×| 漢字|。👍'|s| e|\u{301}",
      "a|\u{3000}|\u{A0}|b| \u{180E}| |\u{85}|c|\0\28",
      "a\u{31350}|1\u{11F50}|!", -- a letter and a digit of Unicode 15
    })
  end)

  it("cuts at digits first, as SmolLM does", function()
    local function with_digits(is_individual)
      local digits = ('{ "type": "Digits", "individual_digits": %s }'):format(is_individual)
      return read_tokenizer { [BYTE_LEVEL] = sequence(digits, BYTE_LEVEL) }
    end
    assert_cuts(with_digits(true), { "in|  |2|0|½|٣|'s| x" })
    assert_cuts(with_digits(false), { "in|  |20½٣|'s| x" })
  end)

  it("cuts words, takes whole ones and starts a document as Llama 3 does", function()
    local split = [[{ "type": "Split", "behavior": "Isolated", "invert": false, "pattern": { "Regex": "]]
      .. [[(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*]]
      .. [[|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+" } }]]
    local tokenizer = read_tokenizer {
      [BYTE_LEVEL] = sequence(split, '{ "type": "ByteLevel", "use_regex": false }'),
      ['"vocab": {'] = '"ignore_merges": true, "vocab": { "xyz": 269,',
      ['"normalizer": null'] = [[ "post_processor": { "type": "Sequence", "processors": [{ "type": "ByteLevel" },
        { "type": "TemplateProcessing", "single": [{ "SpecialToken": { "id": "s" } }, { "Sequence": { "id": "A" } }],
          "special_tokens": { "s": { "ids": [268] } } }] }]],
    }
    assert_cuts(tokenizer, { "IT|'S| |123|45|(x|)!\n\n| \n| | y" })
    assert.same({ 269, 270, 33, 121, 122, 123 }, tokenizer:encode_document "xyz xyz")
  end)

  it("finds the longest added token, and those marked as normalized last", function()
    local tokenizer = read_tokenizer { ['"added_tokens": ['] = [["added_tokens": [{ "id": 269, "content": "<|end" },
      { "id": 270, "content": "x<", "normalized": true },]] }
    assert.equal("x|<|endoftext|>|<|end|x<", pieces(tokenizer, "x<|endoftext|><|endx<"))
  end)

  it("leaves out a byte that has no token, and merges across it", function()
    assert.equal("aa", pieces(read_tokenizer { ["\\u0041"] = "AA" }, "aAa"))
  end)

  it("refuses text that is not UTF-8", function()
    local tokenizer = read_tokenizer()
    for _, text in ipairs { "a\xE9", "a\xED\xA0\x80", "a\xF4\x90\x80\x80", "a\xC0\x80" } do
      assert.error_matches(function() tokenizer:encode(text) end, "not UTF%-8, at byte 2")
    end
  end)

  it("merges by rank, leftmost first, within words, from either form of the file", function()
    for _, form in ipairs { '"%s %s"', '["%s", "%s"]' } do
      local tokenizer = read_tokenizer({}, form)
      assert.equal("t|he| the|'s|  | |aaaa|aa|a| |a|ba| |aab| |é", pieces(tokenizer, "the the's   aaaaaaa aba aab é"))
      assert.same({ 1, 33, 269, 259, 269 }, tokenizer:encode "\0 <|endoftext|> the<|endoftext|>")
      assert.same({}, tokenizer:encode "")
    end
  end)

  it("merges as one pass for each rank would", function()
    local tokenizer = read_tokenizer()
    neap.manual_seed(1)
    for _, codes in ipairs(neap.randint(97, 99, { 50, 40 }):tolist()) do
      local word = string.char(table.unpack(codes))
      local expected = word:gsub(".", "<%0>")
      for _, merge in ipairs(tiny.MERGES) do
        local left, right = merge:match "(.*) (.*)"
        expected = expected:gsub(("<%s><%s>"):format(left, right), "<" .. left .. right .. ">")
      end
      assert.equal(expected:sub(2, -2):gsub("><", "|"), pieces(tokenizer, word))
    end
  end)

  it("decodes what it encoded, and takes a very long word", function()
    local tokenizer, characters = read_tokenizer(), {}
    for code = 0, 300 do characters[#characters + 1] = utf8.char(code, 0x10FFFF - 997 * code) end
    local text = table.concat(characters)
    assert.equal(text, tokenizer:decode(tokenizer:encode(text)))
    assert.equal(5000, #tokenizer:encode(("a"):rep(20000)))
  end)

  it("refuses by name what it does not implement, and a file that is not the model's", function()
    local NORMALIZER, MODEL = '"normalizer": null', '"model": {'
    for cause, edits in pairs {
      ["the normalizer NFC is not"] = { [NORMALIZER] = '"normalizer": { "type": "NFC" }' },
      ["the pre_tokenizer Metaspace is not"] = { ByteLevel = "Metaspace" },
      ["the pre_tokenizer null is not"] = { [BYTE_LEVEL] = "null" },
      ["without ByteLevel is not"] = { ByteLevel = "Digits" },
      ["after ByteLevel is not"] = { [BYTE_LEVEL] = sequence(BYTE_LEVEL, BYTE_LEVEL) },
      ["Split is implemented only as"] = { ByteLevel = "Split" },
      ["add_prefix_space is not"] = { ["false"] = "true" },
      ["the model Unigram is not"] = { [MODEL] = MODEL .. '"type": "Unigram",' },
      ["byte_fallback is not"] = { [MODEL] = MODEL .. '"byte_fallback": true,' },
      ["the byte 65, and unk_token is not"] = { [MODEL] = MODEL .. '"unk_token": "a",', ["\\u0041"] = "AA" },
      ["the lstrip of the added token <|endoftext|> is not"] = { special = "lstrip" },
      ["the decoder Fuse is not"] = { [NORMALIZER] = '"decoder": { "type": "Fuse" }' },
      ["the post_processor Bert is not"] = { [NORMALIZER] = '"post_processor": { "type": "Bert" }' },
      ["the id 271, and the model has 271 tokens"] = { ['"id": 268'] = '"id": 271' },
      ["ids must be whole numbers, without quotes"] = { ['"id": 268'] = '"id": "268"' },
      ["merge 2 is not of known tokens"] = { ['"h e"'] = '"h x"' },
    } do
      assert.error_matches(function() read_tokenizer(edits) end, cause, 1, true)
    end
  end)
end)
