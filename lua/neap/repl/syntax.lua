-- The little that the prompt must know of Lua's syntax. Lua's own compiler judges whether code is right.

local syntax = {}

---@param words string
---@return table<string, true>
local function set_of(words)
  local set = {}
  for word in words:gmatch "%S+" do set[word] = true end
  return set
end

syntax.set_of = set_of
syntax.KEYWORDS = set_of [[and break do else elseif end false for function goto if in local nil not or repeat return
  then true until while]]

local OPENS, CLOSES = set_of "function do if repeat ( [ {", set_of "end until ) ] }"
local ENDS_VALUE = set_of "end false nil true ) ] } ... <literal>"

---@param word any
---@return boolean
function syntax.is_name(word)
  return type(word) == "string" and word:find "^[%a_][%w_]*$" ~= nil and not syntax.KEYWORDS[word]
end

local function end_of_quoted(code, first)
  local stops, place = "[\\" .. code:sub(first, first) .. "]", first + 1
  while true do
    place = code:find(stops, place)
    if not place or code:sub(place, place) ~= "\\" then return place end
    place = place + 2
  end
end

---The next token after comments, and its first and last positions. Strings and digits are "<literal>".
---@return string? token nil at the end, or at a string or a comment that has none
---@return integer first
---@return integer last
local function next_token(code, from)
  local first = code:find("%S", from)
  if not first then return nil, from, from end
  local dashes, level = code:match("^(%-?%-?)%[(=*)%[", first)
  local token = "<literal>"
  local last
  if level and dashes ~= "-" then
    last = select(2, code:find("]" .. level .. "]", first, true))
    if last and dashes == "--" then return next_token(code, last + 1) end
  elseif code:find("^%-%-", first) then
    return next_token(code, code:find("\n", first, true) or #code + 1)
  elseif code:find("^[\"']", first) then
    last = end_of_quoted(code, first)
  elseif code:find("^%d", first) then
    last = select(2, code:find("^[%w.]+", first))
  else
    token = code:match("^[%a_][%w_]*", first) or code:match("^%.%.?%.?", first) or code:match("^::", first)
      or code:sub(first, first)
    last = first + #token - 1
  end
  return last and token, first, last or first
end

syntax.next_token = next_token

local function step_of(token) return OPENS[token] and 1 or CLOSES[token] and -1 or 0 end

---Makes a function that says whether code has a block, a bracket or a string open. Each call may only add lines to
---the code, and reads only those.
---@return fun(code: string): boolean
function syntax.nesting()
  local depth, place = 0, 1
  return function(code)
    while true do
      local token, first, last = next_token(code, place)
      if not token then return depth > 0 or code:find("%S", first) ~= nil end
      depth, place = depth + step_of(token), last + 1
    end
  end
end

---@param code string
---@return integer[] places of the tokens that start a line or follow a semicolon, outside all blocks and brackets
function syntax.outer_starts(code)
  local places, depth, done, previous = {}, 0, 0, ";"
  local token, first, last = next_token(code, 1)
  while token do
    if depth == 0 and (previous == ";" or code:sub(done + 1, first):find "\n") then places[#places + 1] = first end
    depth, done, previous = depth + step_of(token), last, token
    token, first, last = next_token(code, last + 1)
  end
  return places
end

---Whether a semicolon ends the code, apart from comments.
---@param code string
---@return boolean
function syntax.is_silent(code)
  local token, _, last = next_token(code, code:find(";", 1, true) and 1 or #code + 1)
  local previous
  while token do previous, token, _, last = token, next_token(code, last + 1) end
  return previous == ";"
end

-- The tokens outside all blocks and brackets, with those that open and close them, and an empty one at the end.
local function outer_tokens(code, names)
  local tokens, ends, depth, previous = {}, {}, 0, nil
  local token, _, last = next_token(code, 1)
  while token do
    if syntax.is_name(token) and previous ~= "." and previous ~= ":" then names[token] = true end
    local step = step_of(token)
    if depth == 0 or depth + step == 0 then tokens[#tokens + 1], ends[#ends + 1] = token, last end
    depth, previous = depth + step, token
    token, _, last = next_token(code, last + 1)
  end
  tokens[#tokens + 1] = ""
  return tokens, ends
end

-- The names of the `local` statement at `place`, and the place of its last token.
local function read_declaration(tokens, place)
  if tokens[place + 1] == "function" then return nil, place + 2 end
  local names = {}
  repeat
    names[#names + 1] = tokens[place + 1]
    place = place + (tokens[place + 2] == "<" and 5 or 2)
  until tokens[place] ~= ","
  if tokens[place] ~= "=" then return names, place - 1 end
  while true do
    local token, following = tokens[place], tokens[place + 1]
    local starts_statement = following:find "^[%a_;]" and following ~= "and" and following ~= "or" or following == "::"
    if following == "" or starts_statement and (ENDS_VALUE[token] or syntax.is_name(token)) then return names, place end
    place = place + 1
  end
end

---@param code string which must compile
---@return table<string, true> names all that may be variables
---@return { names: string[], last: integer }[] declarations the `local` statements outside all blocks
function syntax.read(code)
  local names, declarations = {}, {}
  local tokens, ends = outer_tokens(code, names)
  for place, token in ipairs(tokens) do
    if token == "local" then
      local declared, last = read_declaration(tokens, place)
      declared = declared or { (next_token(code, ends[place + 1] + 1)) } -- a function's name lies inside its block
      declarations[#declarations + 1] = { names = declared, last = ends[last] }
    end
  end
  return names, declarations
end

return syntax
