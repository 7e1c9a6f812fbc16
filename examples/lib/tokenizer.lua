-- A byte-level BPE tokenizer, as GPT-2 and Llama 3 have: text is cut into words, and each word's bytes are merged pair
-- by pair, in a learned order. Ids count from 1, so each is the file's plus 1.
local words = require "lib.words"

local has_regex, regex = pcall(require, "rex_pcre2")

---@class examples.Tokenizer
---@field ids table<string, integer> by a token's bytes
---@field tokens table<integer, string>
---@field ranks table<integer, integer> the order of the merges, by `pair`
---@field takes_whole_words boolean whether a word that is a token needs no merges
---@field added table<string, integer> tokens that are found in the text as they stand
---@field added_patterns any[] which find them, each in what the one before has left
---@field cut fun(text: string, take: fun(word: string))
---@field start integer[] what goes before a document
local Tokenizer = {}
Tokenizer.__index = Tokenizer

-- The file spells each byte as a visible character: itself if it is one in Latin-1, or else the next from 256 up.
local BYTE_OF_CHARACTER = {}
local spare = 256
for byte = 0, 255 do
  local is_visible = byte > 32 and byte < 127 or byte > 160 and byte ~= 173
  BYTE_OF_CHARACTER[utf8.char(is_visible and byte or spare)] = string.char(byte)
  if not is_visible then spare = spare + 1 end
end

-- Nothing, if a character stands for no byte.
local function bytes_of(spelling)
  local is_bytes = true
  local bytes = tostring(spelling):gsub(utf8.charpattern, function(character)
    is_bytes = is_bytes and BYTE_OF_CHARACTER[character] ~= nil
    return BYTE_OF_CHARACTER[character]
  end)
  return is_bytes and bytes or nil
end

local function pair(left, right) return left << 32 | right end

-- A binary heap of integers, smallest first.
local function push(heap, value)
  local place = #heap + 1
  while place > 1 and heap[place // 2] > value do heap[place], place = heap[place // 2], place // 2 end
  heap[place] = value
end

local function pop(heap)
  local smallest, moved = heap[1], table.remove(heap)
  local place, size = 1, #heap
  while 2 * place <= size do
    local child = 2 * place < size and heap[2 * place + 1] < heap[2 * place] and 2 * place + 1 or 2 * place
    if heap[child] >= moved then break end
    heap[place], place = heap[child], child
  end
  if size > 0 then heap[place] = moved end
  return smallest
end

-- Merges the neighbours of the lowest rank, leftmost first, until none has a rank. The heap keeps a long word, such
-- as a page of Chinese, from taking quadratic time.
function Tokenizer:merge(word)
  if self.takes_whole_words and self.ids[word] then return { self.ids[word] } end
  local ids, before, after, queue = {}, {}, {}, {}
  -- A byte without a token is left out, as the reference does. SmolLM2 has none for six control characters.
  for i = 1, #word do ids[#ids + 1] = self.ids[word:sub(i, i)] end
  local count = #ids
  for i = 1, count do before[i], after[i] = i - 1, i + 1 end
  local function rank_at(i) return ids[i] and ids[after[i]] and self.ranks[pair(ids[i], ids[after[i]])] end
  local function offer(i)
    local rank = rank_at(i)
    if rank then push(queue, pair(rank, i)) end
  end

  for i = 1, count do offer(i) end
  while #queue > 0 do
    local entry = pop(queue)
    local rank, left = entry >> 32, entry & 0xFFFFFFFF
    if rank_at(left) == rank then -- or else a merge since has taken one of the two
      local right = after[left]
      ids[left], ids[right] = self.ids[self.tokens[ids[left]] .. self.tokens[ids[right]]], false
      after[left], before[after[right]] = after[right], left
      offer(before[left])
      offer(left)
    end
  end
  local merged = {}
  for i = 1, count do merged[#merged + 1] = ids[i] or nil end
  return merged
end

---@param text string in UTF-8
---@return integer[]
function Tokenizer:encode(text)
  local is_valid, bad = utf8.len(text)
  if not is_valid then error(("the text is not UTF-8, at byte %d"):format(bad), 2) end
  local ids, known = {}, {}
  local function take(word)
    known[word] = known[word] or self:merge(word)
    table.move(known[word], 1, #known[word], #ids + 1, ids)
  end
  local function scan(passage, step)
    if step > #self.added_patterns then return self.cut(passage, take) end
    for plain, added in regex.split(passage, self.added_patterns[step]) do
      scan(plain, step + 1)
      ids[#ids + 1] = self.added[added]
    end
  end
  scan(text, 1)
  return ids
end

---Encodes a text, after the tokens with which the model expects a document to start.
---@param text string in UTF-8
---@return integer[]
function Tokenizer:encode_document(text)
  local ids = self:encode(text)
  return table.move(ids, 1, #ids, #self.start + 1, { table.unpack(self.start) })
end

---@param ids integer[]
---@return string bytes which may end inside a character
function Tokenizer:decode(ids)
  local parts = {}
  for i, id in ipairs(ids) do parts[i] = self.tokens[id] or "" end -- a model may have spare rows
  return table.concat(parts)
end

local function kind_of(part) return type(part) == "table" and tostring(part.type) or tostring(part) end

local function list_of(value) return type(value) == "table" and value or {} end

local function read_model(self, model, check, to_id)
  check(type(model) == "table", "it has no model")
  check(model.type == nil or model.type == "BPE", "the model %s is not implemented", kind_of(model))
  for _, name in ipairs { "dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix" } do
    check(not model[name] or model[name] == "" or model[name] == 0, "the model's %s is not implemented", name)
  end
  check(type(model.vocab) == "table" and type(model.merges) == "table", "its model needs a vocab and merges")
  self.takes_whole_words = model.ignore_merges == true
  for spelling, file_id in pairs(model.vocab) do
    local id, bytes = to_id(file_id), bytes_of(spelling)
    self.tokens[id] = bytes or tostring(spelling)
    if bytes then self.ids[bytes] = id end
  end
  for byte = 0, model.unk_token and 255 or -1 do
    check(self.ids[string.char(byte)], "it has no token for the byte %d, and unk_token is not implemented", byte)
  end
  for rank, merge in ipairs(model.merges) do
    if type(merge) ~= "table" then merge = { tostring(merge):match "^([^ ]+) ([^ ]+)$" } end -- the older form
    local left, right = bytes_of(merge[1]), bytes_of(merge[2])
    check(self.ids[left] and self.ids[right] and self.ids[left .. right], "merge %d is not of known tokens", rank)
    self.ranks[pair(self.ids[left], self.ids[right])] = rank
  end
end

-- The reference finds the tokens that are marked as normalized after the others, even with no normalizer.
local function read_added(self, tokens, check, to_id)
  local rounds = { {}, {} }
  for i, token in ipairs(list_of(tokens)) do
    check(type(token) == "table" and type(token.content) == "string" and token.content ~= "",
      "added token %d has no content", i)
    for _, name in ipairs { "lstrip", "rstrip", "single_word" } do
      check(not token[name], "the %s of the added token %s is not implemented", name, token.content)
    end
    local id = to_id(token.id)
    self.added[token.content] = id
    -- Merges join the vocabulary's own bytes.
    self.tokens[id] = self.tokens[id] or token.content
    table.insert(rounds[token.normalized and 2 or 1], token.content)
  end
  for _, contents in ipairs(rounds) do
    table.sort(contents, function(a, b) return #a > #b end) -- the longest match wins
    for i, content in ipairs(contents) do contents[i] = content:gsub("%p", "\\%0") end
    if contents[1] then table.insert(self.added_patterns, regex.new(table.concat(contents, "|"))) end
  end
end

local function read_start(self, step, check, to_id)
  local kind = kind_of(step)
  if kind == "Sequence" then
    for _, inner in ipairs(list_of(step.processors)) do read_start(self, inner, check, to_id) end
  elseif kind == "TemplateProcessing" then
    local pieces = list_of(step.single)
    check(list_of(pieces[#pieces]).Sequence, "a post_processor that adds tokens after the text is not implemented")
    for i = 1, #pieces - 1 do
      local special = list_of(step.special_tokens)[list_of(list_of(pieces[i]).SpecialToken).id]
      check(special, "its post_processor names an unknown token")
      for _, id in ipairs(list_of(list_of(special).ids)) do table.insert(self.start, to_id(id)) end
    end
  else
    check(step == nil or kind == "ByteLevel", "the post_processor %s is not implemented", kind)
  end
end

---Reads a folder's tokenizer.json.
---@param folder examples.Folder
---@param vocabulary_size integer the model's
---@return examples.Tokenizer
function Tokenizer.read(folder, vocabulary_size)
  if not has_regex then error("the tokenizer needs the module rex_pcre2: install Debian's lua-rex-pcre2", 0) end
  local function check(holds, format, ...)
    if not holds then error(folder:file "tokenizer.json" .. ": " .. format:format(...), 0) end
  end
  local function to_id(id)
    check(math.type(id) == "integer", "its ids must be whole numbers, without quotes")
    check(id >= 0 and id < vocabulary_size, "it has the id %d, and the model has %d tokens", id, vocabulary_size)
    return id + 1
  end
  local file = folder:read_object "tokenizer.json"
  local self = setmetatable({ ids = {}, tokens = {}, ranks = {}, added = {}, added_patterns = {}, start = {} },
    Tokenizer)
  check(not file.normalizer, "the normalizer %s is not implemented", kind_of(file.normalizer))
  self.cut = words.cutter(file.pre_tokenizer, check)
  check(not file.decoder or kind_of(file.decoder) == "ByteLevel", "the decoder %s is not implemented",
    kind_of(file.decoder))
  read_model(self, file.model, check, to_id)
  read_added(self, file.added_tokens, check, to_id)
  read_start(self, file.post_processor, check, to_id)
  return self
end

return Tokenizer
