-- The keywords that a call's table of options may still take, as in `nn.Linear(2, 3, { bias = false })`.
local syntax = require "neap.repl.syntax"

local keywords = {}

---@class neap.Bracket
---@field token string
---@field first integer its place in the text
---@field items integer so far, with the one that is being typed
---@field keys table<string, true>

---@param text string
---@return neap.Bracket[] open outermost first
---@return string? last_token
local function open_brackets(text)
  local open, previous = {}, nil
  local token, first, last = syntax.next_token(text, 1)
  while token do
    local innermost = open[#open]
    if token:find "^[({[]" or token == "function" or token == "do" or token == "if" then
      open[#open + 1] = { token = token, first = first, items = 1, keys = {} }
    elseif token:find "^[])}]" or token == "end" then
      open[#open] = nil
    elseif innermost and (token == "," or token == ";") then
      innermost.items = innermost.items + 1
    elseif innermost and token == "=" and previous and text:sub(last + 1, last + 1) ~= "=" then
      innermost.keys[previous] = syntax.is_name(previous) or nil
    end
    previous, token, first, last = token, syntax.next_token(text, last + 1)
  end
  return open, previous
end

---Finds the call whose argument is the table in which a key could start at the end of the text.
---@param text string
---@return string? before the text that ends in the function
---@return integer place of the table among the arguments
---@return table<string, true> keys that it has already
function keywords.call_at(text)
  local open, previous = open_brackets(text)
  local options, call = open[#open], open[#open - 1]
  if not options or options.token ~= "{" or not (previous == "{" or previous == "," or previous == ";") then
    return nil, 0, {}
  end
  local before = text:sub(1, options.first - 1):match "^.*%S" or ""
  if not (call and call.token == "(" and before:find "[(,]$") then return before, 1, options.keys end
  return text:sub(1, call.first - 1):match "^.*%S", call.items, options.keys
end

---@param fn any
---@param place integer of the table among the arguments
---@param is_method boolean
---@param keys table<string, true> those that have been given
---@return string[] names
function keywords.of(fn, place, is_method, keys)
  local is_class = type(fn) == "table" and type(rawget(fn, "__name")) == "string"
  local help = (is_class or type(fn) == "function") and require "neap.help"(fn) or ""
  local name, parameters = help:match "^([%w_.:]+)(%b())"
  if not name or help:find "\n  Defined at " then return {} end -- a script's own function takes no keywords
  local names, position = {}, is_method and not name:find ":" and 0 or 1
  for parameter in parameters:sub(2, -2):gsub("%b{}", ""):gmatch "[^,]+" do
    local word, is_optional = parameter:match "^%s*([%a_][%w_]*)", parameter:find "[?=]"
    -- In the place of a required argument, a table with no keys is more likely that argument.
    if position == place and not is_optional and not next(keys) then return {} end
    names[#names + 1] = word and position >= place and not keys[word] and word or nil
    position = position + 1
  end
  return names
end

return keywords
