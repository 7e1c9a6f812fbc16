-- spec/ops/rows/indexing.lua compares each form, its assignment and its gradients with PyTorch.
local neap = require "neap"
local check = require "spec.support.check"

for _, device in ipairs(check.devices) do
  local tensor, leaf = check.makers(device)
  local function grid() return tensor { { 1, 2, 3 }, { 4, 5, 6 } } end
  local function indices(list) return tensor(list, "int64") end

  describe("indexing on #" .. device:match("%a+"), function()
    it("counts from 1, and from the end with negatives", function()
      check.values({ 1, 2, 3 }, grid()[1])
      check.values(6, grid()[-1][3.0])
      check.values(4, grid()[{ 2, -3 }])
    end)

    it("takes inclusive ranges, which clamp", function()
      local x = tensor { 1, 2, 3, 4, 5 }
      check.values({ 2, 3, 4 }, x[{ { 2, 4 } }])
      check.values({ 4, 5 }, x[{ { -2, -1 } }])
      check.values({ 1, 3, 5 }, x[{ { 1, 5, 2 } }])
      check.values({ 4, 5 }, x[{ { 4, 99 } }])
      check.values({ 1, 2, 3, 4, 5 }, x[{ { math.mininteger, math.maxinteger } }])
      check.values({ 2 }, x[{ { 2, 5, math.maxinteger } }])
      for _, range in ipairs { { 1, 0 }, { 4, 2 }, { 6, 9 }, { -9, -7 } } do
        check.shape({ 0 }, x[{ range }])
      end
    end)

    it("has words for the rest and for a new dimension", function()
      check.values({ 3, 6 }, grid()[{ "...", -1 }])
      check.shape({ 1, 2, 3, 1 }, grid()[{ "new", "...", "new" }])
      check.shape({ 2, 3 }, grid()[{ {}, {}, "..." }])
      check.shape({ 1 }, tensor(3)[{ "new" }])
      check.shape({ 2, 3 }, grid()[{}])
    end)

    it("gives views for numbers and ranges, and copies for tensors", function()
      local x = grid()
      x[{ {}, { 2, 3 } }][1]:zero_()
      x[indices { 2 }]:zero_()
      x[x:gt(0)]:zero_()
      check.values({ { 1, 0, 0 }, { 4, 5, 6 } }, x)
    end)

    it("assigns numbers and tensors, converting and broadcasting them", function()
      local x = grid()
      x[1] = 0
      x[2][1] = 9
      x[{ {}, 3 }] = tensor({ 7, 8 }, "int64")
      x[x:eq(0)] = -1
      x[{ indices { 2 }, 2 }] = tensor({ 0.5 }, "float32")
      check.values({ { -1, -1, 7 }, { 9, 0.5, 8 } }, x)
      x[1] = tensor { { 1, 2, 3 } }
      check.values({ 1, 2, 3 }, x[1])
    end)

    it("takes indices and masks from the CPU", function()
      check.values({ { 4, 5, 6 } }, grid()[neap.tensor { 2 }])
      check.values({ { 1, 2, 3 } }, grid()[neap.tensor { true, false }])
    end)

    it("selects nothing with an empty list or an empty mask", function()
      local x = grid()
      check.shape({ 0, 3 }, x[indices {}])
      check.shape({ 0 }, x[x:gt(9)])
      x[x:gt(9)] = 0
      check.values(grid():tolist(), x)
    end)

    it("sums the gradients of an element that is read twice", function()
      local x = leaf { 1, 2, 3 }
      x[indices { 3, 1, -1 }]:sum():backward()
      check.values({ 1, 0, 2 }, x.grad)
    end)

    it("refuses what is not an index", function()
      local x = grid()
      check.raises(function() return x[0] end, "from 1")
      check.raises(function() return x[{ { 0, 2 } }] end, "from 1")
      check.raises(function() return x[3] end, "3", "2")
      check.raises(function() return x[{ 1, -4 }] end, "-4", "3")
      check.raises(function() return x[1.5] end, "1.5")
      check.raises(function() return x[true] end, "boolean")
      check.raises(function() return x[{ 1, false }] end, "boolean")
      check.raises(function() return x[{ 1, 1, 1 }] end, "2x3")
      check.raises(function() return x[{ "...", "..." }] end, "...")
      check.raises(function() return x[{ "all" }] end, "all")
      check.raises(function() return x[{ { 1, 2, 0 } }] end, "step")
      check.raises(function() return x[{ { 2, 1, -1 } }] end, "step")
      check.raises(function() return x[{ { 1, 2, 1, 1 } }] end)
      check.raises(function() return x[tensor { 1 }] end, "float64")
      check.raises(function() return x[tensor({ true }, "bool")] end, "mask")
      check.raises(function() return x[{ indices { 1, 2 }, indices { 1, 2, 3 } }] end)
      check.raises(function() return tensor(1)[1] end)
    end)

    it("refuses a value that does not fit, and changes nothing", function()
      local x = grid()
      check.raises(function() x[1] = tensor { 1, 2 } end, "2", "3")
      check.raises(function() x[x:gt(2)] = tensor { 1, 2 } end)
      check.raises(function() x[1] = "text" end)
      check.raises(function() x[1] = nil end)
      check.values(grid():tolist(), x)
    end)

    it("reports a tensor of indices that is out of range", function()
      for _, bad in ipairs { 0, 3, -3, math.maxinteger, math.mininteger } do
        check.raises(function() grid()[indices { 1, bad }]:tolist() end, tostring(bad))
        check.raises(function() grid()[{ indices { bad }, indices { 1 } }]:tolist() end, tostring(bad))
      end
      check.raises(function() grid()[{ indices { 1 }, indices { 4 } }]:tolist() end, "4")
    end)
  end)
end

describe("a refused assignment on the CPU", function()
  it("writes none of its elements", function()
    local x = neap.zeros(2)
    check.raises(function() x[neap.tensor { 1, 3 }] = 1 end, "3")
    check.values({ 0, 0 }, x)
  end)
end)

describe("a few values for a large table on the CPU", function()
  it("need no memory of the table's size", function()
    local large, index, values = neap.zeros(1000000), neap.tensor { 7, 999999, 7 }, neap.ones(3)
    neap.memory.collect()
    neap.memory.reset_peak()
    local before = neap.memory.stats().live_bytes
    large:index_add_(1, index, values)
    assert.is_true(neap.memory.stats().peak_bytes - before < 10000)
    check.values({ 2, 1, 2 }, large[index])
  end)

  it("combine as they would in a small one, in rows and in elements, along either axis", function()
    neap.manual_seed(3)
    for _, width in ipairs { 1, 5, 40 } do
      for _, is_shared in ipairs { true, false } do
        local index = neap.randint(1, 13, { 30, is_shared and 1 or width }):expand(30, width)
        local values, large = neap.randn(30, width), neap.randn(12 * 64, width)
        for _, kind in ipairs { "sum", "prod", "amax" } do
          local expected = large:clone()
          local small = expected:view(12, 64, width):select(2, 64)
          small:copy_(small:scatter_reduce(1, index, values, kind))
          local spread = (index:narrow(2, 1, is_shared and 1 or width) * 64):expand(30, width)
          assert.is_true(large:scatter_reduce(1, spread, values, kind):equal(expected))
          assert.is_true(large:t():contiguous():scatter_reduce(2, spread:t(), values:t(), kind):equal(expected:t()))
        end
      end
    end
  end)
end)

describe("a freed tensor", function()
  it("raises when it is indexed or assigned to", function()
    local x = neap.zeros(2)
    x:free()
    for _, key in ipairs { 1, "...", { {} }, neap.tensor { 1 } } do
      check.raises(function() return x[key] end, "was freed at")
      check.raises(function() x[key] = 1 end, "was freed at")
    end
  end)
end)
