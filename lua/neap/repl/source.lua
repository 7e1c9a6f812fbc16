-- What is typed, made into what Lua must compile: an expression gets a `return`.
local syntax = require "neap.repl.syntax"

local MAX_EXPRESSION_LINES = 100 -- outside all brackets

local source = {}

local function check(code) return load(code .. "\n", "=entry", "t") end

local function is_unfinished(problem) return problem:find "near <eof>$" ~= nil end

---@param code string
---@return string? source nil if it does not compile
---@return boolean? wants_more
function source.of(code)
  local as_statement, statement_problem = check(code)
  if as_statement and syntax.is_silent(code) then return code end
  local as_expression, problem = check("return " .. code)
  if as_expression or as_statement then return as_expression and "return " .. code or code end
  return nil, is_unfinished(problem) or is_unfinished(statement_problem)
end

---The same for statements that may be followed by an expression, or end in a call, on a line of its own or after `;`.
---@param code string
---@return string? source
---@return boolean? wants_more
function source.of_cell(code)
  local whole, wants_more = source.of(code)
  if whole and (whole ~= code or syntax.is_silent(code)) then return whole end
  local starts = syntax.outer_starts(code)
  for i = #starts, math.max(#starts - MAX_EXPRESSION_LINES, 2), -1 do
    local head, tail = code:sub(1, starts[i] - 1), code:sub(starts[i])
    local continues_head = whole and (tail:find "^%(" or not check(tail))
    if not continues_head then
      local joined, problem = check(head .. "return " .. tail)
      if joined then return head .. "return " .. tail end
      wants_more = wants_more or not whole and is_unfinished(problem)
    end
  end
  return whole, wants_more
end

---Of code that does not compile, the form whose error says more.
---@param code string
---@return string
function source.likely(code)
  local _, problem = load("return " .. code, "=entry", "t")
  local first = code:match "^%s*([%w_]*)"
  local is_statement = syntax.KEYWORDS[first] or code:find "^%s*[:;]" or tostring(problem):find "<eof> expected"
  return is_statement and code or "return " .. code
end

return source
