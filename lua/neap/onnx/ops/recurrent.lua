-- Recurrent layers, as LSTM, GRU and RNN, and single steps of their cells.
local nodes = require "neap.onnx.nodes"

local new, widened = nodes.new, nodes.widened

-- By neap_cell_kind. `order` has neap's gates in ONNX's order.
local CELLS = {
  [0] = { op = "LSTM", order = { 0, 3, 1, 2 } },
  { op = "GRU", order = { 1, 0, 2 } },
  { op = "RNN", order = { 0 }, activation = "Tanh" },
  { op = "RNN", order = { 0 }, activation = "Relu" },
}

local function gate(x, axis, number, width) return nodes.slice(x, axis, number * width, (number + 1) * width) end

local function sigmoid(x) return new("Sigmoid", { x }) end
local function tanh(x) return new("Tanh", { x }) end

-- The hidden state, and the inner one if the cell has it.
local function step(cell, width, projected, offset, state)
  offset = offset and widened(offset) or nodes.full(0, projected.dtype, { #cell.order * width })
  local sum = projected + offset
  if cell.activation then return new(cell.activation, { sum }) end
  local function part(number) return gate(sum, -1, number, width) end
  if cell.op == "GRU" then
    local fresh = tanh(gate(projected, -1, 2, width) + sigmoid(part(0)) * gate(offset, -1, 2, width))
    local hidden = fresh + sigmoid(part(1)) * (state - fresh)
    return hidden, hidden
  end
  local memory = sigmoid(part(1)) * state + sigmoid(part(0)) * tanh(part(2))
  return sigmoid(part(3)) * tanh(memory), memory
end

local function sweep(cell, width, projected, offset, hidden, state, weight)
  local rows, dtype = #cell.order * width, widened(projected).dtype
  local function reordered(x)
    if not x then return nodes.full(0, dtype, { 1, rows }) end
    local gates = {}
    for i, number in ipairs(cell.order) do gates[i] = gate(widened(x), 0, number, width) end
    return nodes.unsqueeze(nodes.concat(gates, 0), 0)
  end
  -- The operators make the input's projection themselves.
  local input = projected.node.linear
    or { x = projected, weight = new("EyeLike", { nodes.full(0, dtype, { rows, rows }) }) }
  local biases = nodes.concat({ reordered(input.bias), reordered(offset) }, 1)
  local all = new(cell.op, {
    widened(input.x), reordered(input.weight), reordered(weight), biases, false, nodes.unsqueeze(widened(hidden), 0),
    cell.op == "LSTM" and nodes.unsqueeze(state, 0) or nil,
  }, {
    hidden_size = width, linear_before_reset = cell.op == "GRU" and 1 or nil,
    activations = cell.activation and { cell.activation },
  })
  return nodes.squeeze(all, 1), state and nodes.output(all, cell.op == "LSTM" and 3 or 2)
end

local ops = {}

-- The gates and the inner states, which only the gradient reads, are not among ONNX's results.
function ops.recurrent_steps(projected, offset, hidden, state, weight, projection, kind)
  if projection then return nil end
  local cell = CELLS[kind]
  local width = projected.shape[3] // #cell.order
  local all, last
  state = state and widened(state)
  if weight then
    all, last = sweep(cell, width, projected, offset, hidden, state, weight)
  else
    all, last = step(cell, width, widened(projected), offset, state)
  end
  return all, false, false, last and nodes.squeeze(last, 0)
end

return ops
