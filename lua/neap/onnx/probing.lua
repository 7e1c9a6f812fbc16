-- Chooses the sizes at which a function with dynamic axes is run.
local nodes = require "neap.onnx.nodes"

---@class neap.onnx.Axis
---@field name string
---@field size integer in the example
---@field input integer the first input that has it
---@field dim integer and where
---@field least integer
---@field most? integer

local ENOUGH, JOINT_PROBES, MAX_CLAMP = 4, 3, 4096

-- Far sizes grow by a factor, for as long as a run's tensors would stay few enough if they grew by its square.
local FAR_FACTOR, MAX_FAR_SIZE, MAX_FAR_ELEMENTS = 3, 8192, 1 << 27

local function usual_sizes(axis)
  local size = axis.size
  return { 1, 2, 3, 4, 5, 7, 10, size - 1, size, size + 1, 2 * size, axis.least, axis.least + 1, axis.most }
end

-- For a function that takes only large sizes, or multiples of something.
local function spare_sizes(axis)
  local size, least = axis.size, axis.least
  return { size + 2, size + 3, least + 2, least + 3, size // 2, size * 3 // 2, size // 4, 6, 8, 12, 3 * size, 4 * size,
    5 * size }
end

---@param axes neap.onnx.Axis[]
---@param example neap.onnx.Run
---@param run_at fun(sizes: integer[]): neap.onnx.Run
---@return neap.onnx.Run[] runs those that the function did not refuse, with the example's first
return function(axes, example, run_at)
  local runs, tried, errors = { example }, { [table.concat(example.sizes, " ")] = example }, {}
  local function try(base, number, size)
    local sizes, axis = nodes.extended(base), axes[number]
    if axis then
      if size < axis.least or size > (axis.most or size) then return nil end
      sizes[number] = size
    end
    local key = table.concat(sizes, " ")
    if not tried[key] then
      tried[key] = run_at(sizes)
      if tried[key].outputs then runs[#runs + 1] = tried[key] end
    end
    if tried[key].outputs then return tried[key] end
    if axis then errors[number] = errors[number] or { error = tried[key].error, size = size } end
  end

  local centre, taken, best = nodes.extended(example.sizes), {}, example
  -- While one axis varies, the others are small, unlike each other, and clear of the short cuts at size 1.
  for number, axis in ipairs(axes) do
    local found
    for _, size in ipairs { 4, 5, 7, 10, axis.size, 2 * axis.size, axis.least + 3, 4 * axis.size } do
      local run = not found and not taken[size] and try(centre, number, size)
      if run and run.thin_sizes <= best.thin_sizes then found, best, centre[number] = true, run, size end
    end
    taken[centre[number]] = true
  end

  local accepted = {}
  for number, axis in ipairs(axes) do
    local good, seen = {}, {}
    local function count_plain()
      local least, count = math.huge, 0
      for _, run in ipairs(good) do least = math.min(least, run.thin_sizes) end
      for _, run in ipairs(good) do count = count + (run.thin_sizes == least and 1 or 0) end
      return count
    end
    local function probe(size)
      good[#good + 1], seen[size] = not seen[size] and try(centre, number, size) or nil, true
    end
    for _, size in ipairs(usual_sizes(axis)) do probe(size) end
    for _, size in ipairs(spare_sizes(axis)) do
      if count_plain() < ENOUGH then probe(size) end
    end
    for _, clamp in ipairs(best.clamps) do
      if clamp.size == centre[number] and clamp.at <= MAX_CLAMP then
        for past = 0, 2 do probe(clamp.at + past) end
      end
    end
    if #good < 3 then
      local failure = errors[number] or { error = "onnx.export: axis_limits leave too little", size = axis.size }
      if type(failure.error) ~= "string" then error(failure.error, 0) end
      error(("%s\n(onnx.export tried %s = %d. A dynamic axis must work at three sizes or more.)")
        :format(failure.error, axis.name, failure.size), 0)
    end
    table.sort(good, function(a, b)
      return a.thin_sizes < b.thin_sizes or a.thin_sizes == b.thin_sizes and a.sizes[number] < b.sizes[number]
    end)
    accepted[number] = good

    local far = good[1]
    for _, run in ipairs(good) do far = run.sizes[number] > far.sizes[number] and run or far end
    local steps = #far.nodes
    while far and #far.nodes == steps and far.sizes[number] * FAR_FACTOR <= MAX_FAR_SIZE
      and far.elements * FAR_FACTOR ^ 2 <= MAX_FAR_ELEMENTS do
      far = try(centre, number, far.sizes[number] * FAR_FACTOR)
    end
  end

  -- Products show only when axes move together, and their order matters to some functions.
  for turn = 0, #axes > 1 and JOINT_PROBES or -1 do
    local sizes = {}
    for number, good in ipairs(accepted) do
      sizes[number] = good[turn == 0 and #good or (turn * number + number) % math.min(#good, 5) + 1].sizes[number]
    end
    try(sizes)
  end
  return runs
end
