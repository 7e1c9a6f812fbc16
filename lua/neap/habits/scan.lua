-- Finds, in Lua source, the places where a Python habit would go unnoticed. Only the running program can tell
-- whether a name there is neap's, so these are suspicions.
local syntax = require "neap.repl.syntax"

local set_of = syntax.set_of
local OPENER_OF = { [")"] = "(", ["]"] = "[", ["}"] = "{" }
local STARTS_OPERAND = set_of "if elseif while until and or not = ( [ { , ; return"
local STARTS_TEST = set_of "if elseif while until and or"
local OPERATORS = set_of "+ - * / % ^ & | ~ < > = .. . : [ ( { <literal>"
local JOINERS = set_of "cat concat concatenate stack hstack vstack dstack column_stack row_stack"

---A source's tokens, with the line of each, and the partner of each bracket.
---@class neap.habits.Tokens
---@field [integer] string
---@field lines integer[]
---@field partners table<integer, integer>

---@param code string
---@return neap.habits.Tokens
local function tokens_of(code)
  local tokens, open, line, place = { lines = {}, partners = {} }, {}, 1, 1
  local next_break = code:find("\n", 1, true)
  while true do
    local token, first, last = syntax.next_token(code, place)
    if not token then return tokens end
    while next_break and next_break < first do line, next_break = line + 1, code:find("\n", next_break + 1, true) end
    local at = #tokens + 1
    if token == "=" and first == place and at > 1 and tokens[at - 1]:find "^[=~]$" then
      tokens[at - 1] = "==" -- which serves for ~= too
    else
      tokens[at], tokens.lines[at] = token, line
    end
    if token:find "^[(%[{]$" then open[#open + 1] = at end
    if OPENER_OF[token] and #open > 0 then
      tokens.partners[at], tokens.partners[open[#open]] = open[#open], at
      open[#open] = nil
    end
    place = last + 1
  end
end

local function ends_prefix(token) return OPENER_OF[token] or syntax.is_name(token) end

-- Where the chain of names, indices and calls that ends at `at` begins.
local function start_of(tokens, at)
  while true do
    local opener = OPENER_OF[tokens[at]] and tokens.partners[at]
    if opener and ends_prefix(tokens[opener - 1]) then
      at = opener - 1
    elseif not opener and (tokens[at - 1] == "." or tokens[at - 1] == ":") then
      at = at - 2
    else
      return opener or at
    end
  end
end

local function is_tested(tokens, first, last)
  while tokens[first - 1] == "(" and tokens[last + 1] == ")" and not ends_prefix(tokens[first - 2]) do
    first, last = first - 1, last + 1
  end
  local before, after = tokens[first - 1], tokens[last + 1]
  if OPERATORS[after] or not STARTS_OPERAND[before] then return false end
  if before == "not" then return true end
  if after == "==" then return false end
  if before == "(" and tokens[first - 2] == "assert" then return true end
  return before == "until" or after == "and" or after == "or" and before ~= "and"
    or STARTS_TEST[before] and (after == "then" or after == "do")
end

-- The last item of a list keeps all of its results. If it is the only item, those are what is to be joined.
local function spills(tokens, first, last)
  local close = tokens[last + 1] == "," and last + 2 or last + 1
  local open = tokens[close] == "}" and tokens.partners[close]
  return open and open ~= first - 1 and JOINERS[tokens[tokens[open - 1] == "(" and open - 2 or open - 1]]
end

local function is_probe(tokens, first, last)
  local before, after = tokens[first - 1], tokens[last + 1]
  return is_tested(tokens, first, last) or before == "==" or after == "==" or after == "or"
    or before == "(" and tokens[first - 2] == "type"
end

---By line, a set of suspicions: "tests any", "spills max", "uses .name", "uses :name" and "probes name".
---@param code string
---@return table<integer, table<string, true>>
return function(code)
  local tokens, found = tokens_of(code), {}
  local function note(first, last, suspicion)
    for line = tokens.lines[first] or 1, tokens.lines[last] do
      found[line] = found[line] or {}
      found[line][suspicion] = true
    end
  end
  for at = 3, #tokens do
    local name, mark = tokens[at], tokens[at - 1]
    if (mark == "." or mark == ":") and syntax.is_name(name) then
      local last = (tokens[at + 1] == "(" or tokens[at + 1] == "{") and tokens.partners[at + 1]
      local first = (last or not OPERATORS[tokens[at + 1]]) and start_of(tokens, at)
      if last and is_tested(tokens, first, last) then note(first, last, "tests " .. name) end
      if last and spills(tokens, first, last) then note(first, last, "spills " .. name) end
      local probes = not last and first and is_probe(tokens, first, at)
      note(at - 2, at, probes and "probes " .. name or "uses " .. mark .. name)
    end
  end
  return found
end
