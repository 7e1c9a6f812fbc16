-- neap.save, and loading what it wrote.
local neap = require "neap"
local check = require "spec.support.check"
local command = require "spec.support.command"
local files = require "spec.support.files"

setup(files.open_folder)
teardown(files.remove_folder)

local function round_trip(value, name, ...)
  local path = files.path(name or "value.safetensors")
  neap.save(value, path)
  return neap.load(path, ...)
end

local function assert_identical(expected, actual)
  if neap.is_tensor(expected) then
    assert.same({ expected.dtype, tostring(expected.shape) }, { actual.dtype, tostring(actual.shape) })
    check.values(expected:tolist(), actual)
  elseif type(expected) == "table" then
    for key, item in pairs(expected) do assert_identical(item, actual[key]) end
    for key in pairs(actual) do assert.is_not_nil(expected[key]) end
  elseif math.type(expected) == "float" then
    assert.same({ "float", ("d"):pack(expected) }, { math.type(actual), ("d"):pack(actual) })
  else
    assert.equal(("%q"):format(expected), ("%q"):format(actual))
  end
end

local function nested(depth) return depth == 0 and true or { nested(depth - 1) } end

for _, device in ipairs(check.devices) do
  describe("saving and loading on " .. device, function()
    it("keeps every dtype and shape in every format", function()
      for _, dtype in ipairs(check.dtypes) do
        local x = neap.arange(6):view(2, 3):to(dtype):to(device)
        local value = { matrix = x, scalar = x[2][2], empty = x[{ { 1, 0 } }] }
        assert_identical(value, round_trip(value, "flat.safetensors", { device = device }))
        assert_identical(x, round_trip(x, "one.safetensors", device))
        if dtype ~= "bfloat16" then
          assert_identical(value, round_trip(value, "flat.npz", device))
          for _, tensor in pairs(value) do assert_identical(tensor, round_trip(tensor, "one.npy", device)) end
        end
      end
    end)

    it("loads to the device asked for, and otherwise to the CPU", function()
      local x = neap.arange(600001):to(device) -- several pieces, and a part of one
      for _, name in ipairs { "x.safetensors", "x.npy", "x.npz" } do
        local loaded = round_trip(name == "x.npy" and x or { x = x }, name, { device = device })
        loaded = name == "x.npy" and loaded or loaded.x
        assert.equal(device, loaded.device)
        assert.is_true(x:cpu():equal(loaded:cpu()))
      end
      assert.equal("cpu", round_trip(x).device)
    end)

    it("writes only what a view shows", function()
      local base = neap.arange(10000):view(100, 100):to(device)
      for _, view in ipairs { base[7], base[{ {}, 3 }], base[{ { 1, 3 }, { 2, 9, 2 } }].T, base[2][2]:expand(5) } do
        assert_identical(view, round_trip(view, "view.npy"))
        assert.equal(128 + 8 * view:numel(), #files.read(files.path "view.npy"))
        assert_identical({ x = view }, round_trip({ x = view }, "view.npz"))
        assert_identical({ view }, round_trip { view })
        assert.is_true(#files.read(files.path "value.safetensors") < 200 + 8 * view:numel())
      end
    end)
  end)
end

describe("a checkpoint", function()
  it("keeps numbers, strings, booleans and the types of keys", function()
    local value = {
      1, 1.0, -0.0, 0.1, 5e-324, 1.7976931348623157e308, math.maxinteger, math.mininteger, 1 / 0, -1 / 0, 0 / 0,
      "", "é\n\"\\", "a\0b", "\xFF\xFE", true, false, {}, { {} }, { tensor = "x" }, nested(99),
      ["1"] = "string", [0] = "zero", [-3] = "negative", [1.5] = "float", [1 / 0] = "infinite", [100] = "sparse",
      [true] = "true", [false] = false, [""] = neap.ones(1), ["\xFF"] = neap.ones(2), __metadata__ = neap.ones(3),
    }
    assert_identical(value, round_trip(value))
    for _, lone in ipairs { 3, 2.5, "text", false, {} } do assert_identical(lone, round_trip(lone)) end
    assert.same({ 2, 3 }, round_trip { size = neap.zeros(2, 3).shape }.size)
  end)

  it("keeps apart tensors whose paths read alike", function()
    local value = { a = { b = neap.ones(1) }, ["a.b"] = neap.ones(2), ["a.b#2"] = neap.ones(3), neap.ones(4),
      ["1"] = neap.ones(5) }
    assert_identical(value, round_trip(value))
  end)

  it("stores a tied tensor once, and drops history", function()
    local weight = neap.ones(1000, { requires_grad = true })
    local loaded = round_trip { model = { first = weight, second = weight:detach() } }
    assert.is_true(#files.read(files.path "value.safetensors") < 4500)
    assert.equal(loaded.model.first, loaded.model.second)
    assert.is_false(loaded.model.first.requires_grad)
  end)

  it("of version 1 keeps opening, and is written byte for byte", function()
    local path = "spec/fixtures/checkpoint_v1.safetensors"
    local value = {
      epoch = 3, rate = 0.5, best = 1 / 0, name = "run é", key = "\xFF", done = false, [2] = { 1.0, {} },
      model = { weight = neap.tensor { { 1.5, -2 } }, seen = neap.tensor(7), mask = neap.tensor { true, false } },
    }
    assert_identical(value, neap.load(path))
    round_trip(value)
    assert.equal(files.read(path), files.read(files.path "value.safetensors"))
  end)

  it("is a plain file when it holds only tensors by name", function()
    round_trip({ b = neap.tensor({ 7 }, "uint8"), a = neap.tensor({ 1 }, "int32") }, "PLAIN.SafeTensors")
    local header = ('{"__metadata__":{"format":"pt"},%s,%s}'):format(files.entry("a", "I32", 1, 0, 4),
      files.entry("b", "U8", 1, 4, 5))
    assert.equal(files.safetensors(header .. (" "):rep(-#header % 8), "\1\0\0\0\7"),
      files.read(files.path "PLAIN.SafeTensors"))
  end)
end)

describe("a file", function()
  it("is saved from a tensor's own memory, and loaded straight into another's", function()
    local x = neap.ones(1 << 20)
    for name, value in pairs { ["x.safetensors"] = { { x } }, ["x.npz"] = { x = x }, ["x.npy"] = x } do
      neap.memory.collect()
      neap.memory.reset_peak()
      local before = neap.memory.stats("cpu").live_bytes
      neap.save(value, files.path(name))
      assert.equal(before, neap.memory.stats("cpu").peak_bytes)
      check.leaves_nothing(neap.load, files.path(name))
      assert.equal(before + (4 << 20), neap.memory.stats("cpu").peak_bytes)
    end
  end)

  it("loads alike on several threads", function()
    local threads, x = neap.get_num_threads(), neap.arange(800001)
    finally(function() neap.set_num_threads(threads) end)
    neap.set_num_threads(3)
    assert.is_true(x:equal(round_trip(x)))
  end)

  it("may hold no tensors", function() assert.same({}, round_trip({}, "none.npz")) end)
end)

describe("the old file stays whole", function()
  local function keeps_old_file(name, action)
    local path = files.write(name, "old")
    local listing = files.listing()
    action(path)
    assert.equal("old", files.read(path))
    return listing
  end

  local function refuses(name, value, ...)
    local causes = { ... }
    local listing = keeps_old_file(name, function(path)
      check.leaves_nothing(check.raises, function() neap.save(value, path) end, "save: ", table.unpack(causes))
    end)
    assert.equal(listing, files.listing())
  end

  it("when a value cannot be saved, and the error says where it is", function()
    local cycle, freed, name = { inner = {} }, neap.ones(1), "old.safetensors"
    cycle.inner.back = cycle
    freed:free()
    refuses(name, { a = { 1, print } }, name, "value.a[2] is a function")
    refuses(name, { model = neap.nn.ReLU() }, "value.model is a module", ":state_dict()")
    refuses(name, { neap.optim.SGD { neap.ones(1):requires_grad_() } }, "value[1] is an object", ":state_dict()")
    refuses(name, cycle, "value.inner.back makes a cycle")
    refuses(name, { [{}] = 1 }, "keys must be")
    refuses(name, { x = freed }, "'x'", "freed")
    refuses(name, { freed }, "value[1]", "freed")
    refuses(name, nil, "value is nil")
    refuses(name, nested(101), "limit of 100 levels")
    refuses(name, { ("x"):rep(33 << 20) }, "limit of 32 MB")
    refuses(name, neap.zeros((1 << 20) + 1):tolist(), "limit of 1048576 entries")
  end)

  it("when the format cannot hold the value", function()
    local half = neap.ones(1):to "bfloat16"
    refuses("old.npy", { x = half }, "holds one tensor")
    refuses("old.npy", half, "NumPy has no bfloat16")
    refuses("old.npz", { a = neap.ones(1), b = half }, "'b'", "NumPy has no bfloat16")
    refuses("old.npz", { epoch = 3 }, '"epoch" is 3')
    refuses("old.h5", half, "must end in .safetensors, .npy or .npz")
    refuses("old.pt", half, "only reads PyTorch's format", "Use .safetensors")
    check.raises(function() neap.save("x.npy", half) end, "the value comes first")
    check.raises(function() neap.save(half, files.path "absent/x.safetensors") end, "absent/x", "No such file")
  end)

  it("when memory runs out part-way", function()
    local huge = neap.ones(1):expand(1 << 43)
    refuses("old.safetensors", { a = neap.ones(9), b = huge }, "'b'", "memory")
    refuses("old.npz", { a = neap.ones(9), b = huge }, "'b'", "memory")
  end)

  -- Past a limit on file size, a write kills the process, or fails as on a full disk if the signal is ignored.
  local SCRIPT = [[
    local neap = require "neap"
    neap.save(arg[1]:find "npy$" and neap.ones(100000) or { x = neap.ones(100000) }, arg[1])
  ]]
  for _, name in ipairs { "old.safetensors", "old.npy", "old.npz" } do
    it("when the disk fills under " .. name, function()
      local listing = keeps_old_file(name, function(path)
        local result = command.script(SCRIPT, { path }, "trap '' XFSZ; ulimit -f 100;")
        assert.matches("save: cannot write " .. path .. ": File too large", result.errors, 1, true)
      end)
      assert.equal(listing, files.listing())
    end)

    it("when the process is killed while it writes " .. name, function()
      keeps_old_file(name, function(path)
        assert.is_true(command.script(SCRIPT, { path }, "ulimit -c 0; ulimit -f 100; exec").status > 128)
      end)
    end)
  end
end)
