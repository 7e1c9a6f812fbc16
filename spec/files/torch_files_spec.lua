-- neap.load, on what torch.save writes. scripts/check_files.py does the same with PyTorch's own files.
local neap = require "neap"
local check = require "spec.support.check"
local files = require "spec.support.files"
local p = require "spec.support.pickles"

local call, dict, int, list, pack, tensor, text, tuple =
  p.call, p.dict, p.int, p.list, files.pack, p.tensor, p.text, p.tuple

setup(files.open_folder)
teardown(files.remove_folder)

local function load(bytes, ...) return neap.load(files.write("file.pt", bytes), ...) end
local function value_of(piece) return load(p.older(piece)) end

-- The error names the file and the cause, and comes before any tensor is allocated.
local function refuses(bytes, ...)
  local path = files.write("file.pt", bytes)
  neap.memory.reset_peak()
  local before = neap.memory.stats().peak_bytes
  check.raises(function() neap.load(path) end, "load: cannot read " .. path, ...)
  assert.equal(before, neap.memory.stats().peak_bytes)
end

local function holds(dtype, values, x)
  assert.equal(dtype, x.dtype)
  check.values(values, x)
end

local six, stored_six = p.storage("Float", "0", 6), { { "0", pack("<f", { 1, 2, 3, 4, 5, 6 }), 6 } }
local grid = tensor(six, 0, { 2, 3 }, { 3, 1 })

for _, device in ipairs(check.devices) do
  for _, form in ipairs { "zipped", "older" } do
    describe(("a file in the %s form, loaded to %s,"):format(form, device), function()
      local function loaded(...) return load(p[form](...), device) end

      it("has views that share their storage", function()
        local views = loaded(list(grid, tensor(six, 1, { 2, 2 }, { 1, 3 }), tensor(six, 5, { 2 }, { 0 }),
          tensor(six, 2, {}, {}), tensor(six, 9, { 0, 2 }, { 2, 1 }), six), stored_six)
        assert.equal(neap.zeros(1):to(device).device, views[1].device)
        holds("float32", { { 2, 5 }, { 3, 6 } }, views[2])
        views[1]:mul_(10)
        assert.same({ { 60, 60 }, 30, {} }, { views[3]:tolist(), views[4]:item(), views[5]:tolist() })
        holds("float32", { 10, 20, 30, 40, 50, 60 }, views[6])
      end)

      it("keeps each dtype, or widens it exactly", function()
        for _, case in ipairs {
          { "Bool", "B", { 0, 2 }, "bool", { false, true } }, { "Byte", "B", { 0, 255 }, "uint8" },
          { "Char", "b", { -128, 1 }, "int8" }, { "Short", "i2", { -300, 1 }, "int16" },
          { "Int", "i4", { -70000, 1 }, "int32" }, { "Long", "i8", { math.mininteger, 1 }, "int64" },
          { "Half", "I2", { 0x3C00, 0xC000 }, "float16", { 1, -2 } }, { "Double", "d", { 0.1, 1 }, "float64" },
          { "BFloat16", "I2", { 0x3F80, 0xC000 }, "bfloat16", { 1, -2 } },
          { "uint16", "I2", { 65535, 1 }, "int32" }, { "uint32", "I4", { 0xFFFFFFFF, 1 }, "int64" },
          { "uint64", "I8", { math.maxinteger, 1 }, "int64" },
          { "float8_e4m3fn", "B", { 0x7E, 0x81 }, "float16", { 448, -2 ^ -9 } },
          { "float8_e4m3fnuz", "B", { 0x7F, 0x81 }, "float16", { 240, -2 ^ -10 } },
          { "float8_e5m2fnuz", "B", { 0x7F, 0x81 }, "float16", { 57344, -2 ^ -17 } },
        } do
          local kind, bytes = case[1], pack("<" .. case[2], case[3])
          local has_class = kind:find "^%u"
          local piece = has_class and tensor(p.storage(kind, "7", 2), 0, { 2 }, { 1 })
            or p.tensor_of(kind, "7", #bytes, 2)
          local x = loaded(piece, { { "7", bytes, has_class and 2 or #bytes } })
          assert.same({ case[4], case[5] or case[3] }, { x.dtype, x:tolist() })
        end
      end)

      it("applies a view's conjugation and negation to that view alone", function()
        local waves = p.storage("ComplexFloat", "0", 3)
        local function flagged(flag) return tensor(waves, 1, {}, {}, dict(text(flag), p.yes)) end
        local views = loaded(list(tensor(waves, 1, {}, {}), flagged "conj", flagged "neg"),
          { { "0", stored_six[1][2], 3 } })
        for i, parts in ipairs { { 3, 4 }, { 3, -4 }, { -3, -4 } } do
          holds("float32", parts, neap.view_as_real(views[i]))
        end
      end)

      it("has NumPy's arrays", function()
        local data = p.bytes(pack(">i2", { 1, 2, 3, 256 }))
        holds("int16", { { 1, 3 }, { 2, 256 } }, loaded(p.numpy_array(">i2", { 2, 2 }, data, true)))
        holds("int16", { { 1, 3 }, { 2, 256 } }, loaded(call("numpy._core.numeric._frombuffer", data,
          p.numpy_dtype ">i2", p.ints { 2, 2 }, text "K", p.ints { 1, 0 })))
      end)
    end)
  end
end

describe("a pickled value", function()
  it("counts lists from 1, keeps keys, and has false for None", function()
    assert.same({ [0] = { false, 1.5, {} }, [true] = false, a = { true, "é" } },
      value_of(dict(int(0), list(p.none, p.real(1.5), "}"), p.yes, p.none, text "a", tuple(p.yes, text "é"))))
  end)

  it("keeps an integer of any width", function()
    assert.same({ 255, 65535, -2, 0, -129, "18446744073709551616", "-18446744073709551616" }, value_of(list(
      "K\xFF", "M\xFF\xFF", "J\xFE\xFF\xFF\xFF", "\x8A\0", "\x8A\2\x7F\xFF", "\x8A\9\0\0\0\0\0\0\0\0\1",
      "\x8A\9\0\0\0\0\0\0\0\0\xFF")))
  end)

  it("may use protocol 4's instructions", function()
    assert.same({ "float16", { a = true }, "float16" },
      value_of("\x80\4\x95\0\0\0\0\0\0\0\0\x8C\5torch\x94\x8C\7float16\x94\x93\x94\x8F(\x8C\1a\x90h\2\x87"))
  end)

  it("is plain data where an object is only that", function()
    local pair = text "a" .. int(1)
    for _, case in ipairs {
      { p.with_state(call "collections.OrderedDict" .. p.entries(pair), dict(text "_metadata", "}")), { a = 1 } },
      { call("collections.OrderedDict", list(list(pair))), { a = 1 } },
      { call("collections.Counter", dict(pair)), { a = 1 } },
      { call("collections.defaultdict", p.name "__builtin__.int") .. p.entries(pair), { a = 1 } },
      { call("collections.deque", ")", int(5)) .. int(7) .. "a", { 7 } },
      { call("__builtin__.set", list(int(7))), { [7] = true } },
      { call("torch.Size", p.ints { 2, 3 }), { 2, 3 } },
      { call("torch.device", text "cuda", int(1)), "cuda:1" },
      { call("_codecs.encode", text "a\0\u{80}\u{FF}", text "latin1"), "a\0\x80\xFF" },
      { call "__builtin__.bytes", "" },
      { p.numpy_scalar(">f8", pack(">d", { 0.1 })), 0.1 },
      { p.numpy_scalar("<i2", "\xFF\xFF"), -1 },
      { p.numpy_scalar("<u8", ("\xFF"):rep(8)), "18446744073709551615" },
      { p.numpy_array("<U2", { 2 }, p.bytes(pack("<I4", { 0xE9, 0, 97, 98 }))), { "é", "ab" } },
    } do
      assert.same(case[2], value_of(case[1]))
    end
  end)

  it("gives a parameter's values, without its attributes", function()
    local attributes = dict(text "owner", call "argparse.Namespace")
    local parameter = call("torch._utils._rebuild_parameter_with_state", grid, p.yes, "}", attributes)
    local buffer = call("torch._tensor._rebuild_from_type_v2", p.name "torch._utils._rebuild_tensor_v2",
      p.name "torch.Tensor", tuple(six, int(5), ")", ")"), attributes)
    local loaded = load(p.zipped(list(parameter, buffer), stored_six))
    holds("float32", { { 1, 2, 3 }, { 4, 5, 6 } }, loaded[1])
    assert.same({ false, 6 }, { loaded[1].requires_grad, loaded[2]:item() })
  end)

  it("is one value wherever Python had one, unless it is a tuple", function()
    local loaded = load(p.zipped(list(p.put(0, "]"), p.get(0), p.put(1, grid), p.get(1), p.put(2, p.ints { 1 }),
      p.get(2)), stored_six))
    assert.is_true(rawequal(loaded[1], loaded[2]) and rawequal(loaded[3], loaded[4]) and loaded[5] ~= loaded[6])
  end)

  it("is refused if Lua would lose a key", function()
    for _, keys in ipairs { { p.none, p.no }, { text "a", p.bytes "a" }, { int(1), p.real(0 / 0) } } do
      refuses(p.older(dict(keys[1], p.none, keys[2], p.none)), "NaN, or two that are equal")
    end
  end)
end)

describe("any other object", function()
  it("is refused by its name and place, with a remedy", function()
    local module = p.with_state(p.name "models.Net" .. ")\x81", dict(text "_modules", "}"))
    local options = p.with_state(call "argparse.Namespace", "}")
    for _, case in ipairs {
      { module, "value is models.Net", "value = value.state_dict();" },
      { dict(text "runs", list(grid, options)), "argparse.Namespace", "value['runs'][1] = vars(value['runs'][1]);" },
      { tuple(options), "value[0] is argparse.Namespace", "put vars(x) in the place" },
      { dict(text "'); quit('", options), "a part of value is argparse.Namespace" },
      { call "torch._utils._rebuild_sparse_tensor", "a sparse tensor", "to_dense()" },
      { call "torch._utils._rebuild_qtensor", "a quantized tensor", "dequantize()" },
      { call "torch._utils._rebuild_meta_tensor_no_storage", "meta device" },
      { p.numpy_array("|O8", { 0 }, "]"), "value is NumPy's dtype O8", "tolist()" },
      { p.name "torch.nn.ReLU", "torch.nn.ReLU" },
      { call "a.b\27c", "a.b?c" },
    } do
      check.leaves_nothing(refuses, p.zipped(case[1], stored_six), table.unpack(case, 2))
    end
  end)

  it("is not run", function()
    refuses(p.older(call("posix.system", text("touch " .. files.path "ran"))), "posix.system")
    assert.is_nil(files.listing():find "ran")
  end)
end)

describe("a PyTorch file", function()
  it("may have any name that is not another format's", function()
    for _, name in ipairs { "a.PTH", "a.bin", "a.Ckpt", "a.pth.tar", "a.model", "checkpoint" } do
      assert.equal(3, neap.load(files.write(name, p.zipped(int(3)))))
    end
    check.raises(function() neap.load(files.write("a.safetensors", p.zipped(int(3)))) end, "looks like a .pt file")
  end)

  it("may be packed again, or be big-endian", function()
    for _, folder in ipairs { "", "a/b/", "a\\" } do
      holds("float32", { { 1, 2, 3 }, { 4, 5, 6 } }, load(files.zip {
        { "__MACOSX/data.pkl", "" }, { folder .. "byteorder", "big" },
        { folder .. "data" .. (folder:match "\\" or "/") .. "0", pack(">f", { 1, 2, 3, 4, 5, 6 }), method = 8 },
        { folder .. "data.pkl", p.whole(grid), method = 8 },
      }))
    end
  end)

  it("is refused if a storage or the pickle fails its checksum, where it has one", function()
    local function whole(method, crc)
      return files.zip {
        { "data.pkl", p.whole(list(six, text "www")), method = method, crc = crc },
        { "data/0", ("x"):rep(24), method = method, crc = crc },
      }
    end
    for _, letters in ipairs { "xxx", "www" } do
      for _, method in ipairs { 0, 8 } do
        local damaged = whole(method):gsub(letters, "abc")
        check.leaves_nothing(check.raises, function() load(damaged) end, "damaged", "CRC")
      end
    end
    assert.equal("www", load(whole(0, 0))[2])
    refuses(files.zip { { "data.pkl", p.whole "N" .. "N." } }, "goes on after its pickle")
  end)

  it("has one checksum for a storage that is read in pieces", function()
    local bytes = ("abcde"):rep(1000000)
    local whole = files.zip {
      { "data.pkl", p.whole(p.storage("Byte", "0", #bytes)) }, { "data/0", bytes, crc = 0x4387F13D },
    }
    for _, device in ipairs(check.devices) do
      assert.equal(#bytes, load(whole, device):numel())
      check.raises(function() load(whole:sub(1, 3000000) .. "?" .. whole:sub(3000002), device) end, "CRC")
    end
  end)

  it("can be saved again as a checkpoint", function()
    local view = tensor(six, 1, { 2 }, { 3 })
    local loaded = load(p.zipped(dict(int(0), list(p.none, grid), text "view", view), stored_six))
    neap.save(loaded, files.path "again.safetensors")
    local again = neap.load(files.path "again.safetensors")
    assert.same({ false, loaded[0][2]:tolist(), { 2, 5 } }, { again[0][1], again[0][2]:tolist(), again.view:tolist() })
  end)

  it("may view a part of a storage, as the oldest do", function()
    local part = p.storage("Float", "0", 6, tuple(text "1", int(2), int(3)))
    holds("float32", { 4, 5 }, load(p.older(tensor(part, 1, { 2 }, { 1 }), stored_six)))
  end)

  it("is refused if it is cut anywhere", function()
    for _, whole in ipairs { p.zipped(six, stored_six), p.older(six, stored_six) } do
      for length = 1, #whole - 1 do refuses(whole:sub(1, length), "truncated") end
    end
  end)

  it("is refused by its cause", function()
    local pickle = p.whole(grid)
    for _, case in ipairs {
      { files.zip { { "m/data.pkl", pickle }, { "m/constants.pkl", "" } }, "TorchScript", "torch.jit.load" },
      { files.zip { { "model.pt", "" } }, "'model.pt' and no data.pkl", "unpack" },
      { files.zip { { "a/data.pkl", pickle }, { "b/data.pkl", pickle } }, "both 'a/data.pkl' and 'b/data.pkl'" },
      { files.zip { { "data.pkl", pickle }, { "byteorder", "middle" } }, "neither little nor big" },
      { files.single("U8", 1, "a"), "looks like a .safetensors file" },
      { p.whole "}", "a pickle that torch.save did not write" },
      { ("\0"):rep(257) .. "ustar", "tar archive" },
      { "\x1F\x8B\8", "gzip" },
      { "GGUF", "neither a zip archive nor a pickle" },
      { p.zipped(grid), "lacks the storage data/0" },
      { p.older(grid), "lacks the storage 0" },
      { p.zipped(grid, { { "0", "abcd" } }), "has 4 bytes, and its storage needs 24" },
      { p.older(grid, stored_six) .. "x", "1 bytes after its last storage" },
      { p.zipped(list(grid, p.storage("Float", "0", 7)), stored_six), "two sizes" },
      { p.zipped(tensor(six, 1, { 2, 3 }, { 3, 1 }), stored_six), "past the end of its storage" },
      { p.zipped(tensor(six, 0, { 1 << 40 }, { 1 << 40 }), stored_six), "past the end of its storage" },
      { p.zipped(tensor(six, 5, { 2 }, { -1 }), stored_six), "value is damaged" },
      { p.zipped(p.numpy_array("<f4", { 2 }, p.bytes "abcd")), "value is damaged" },
      { p.zipped "R", "lacks a value" },
      { p.zipped "h\0", "a value that it has not made" },
      { p.zipped "\x80\6", "protocol 6" },
    } do
      check.leaves_nothing(refuses, table.unpack(case))
    end
  end)

  it("is refused past each limit", function()
    local function nested(levels) return ")" .. ("\x85"):rep(levels) end
    local doubled = p.put(0, "]") .. ("2\x86"):rep(40)
    local large = p.put(0, p.bytes(("x"):rep(1 << 20)))
    assert.is_table(value_of(nested(100)))
    for _, case in ipairs {
      { p.older(nested(101)), "100 levels" },
      { p.older(list(p.put(0, nested(60)), p.get(0) .. ("\x85"):rep(60))), "100 levels" },
      { p.older(p.put(0, "]") .. p.get(0) .. "a"), "value[0] makes a cycle" },
      { p.older(doubled), "1000000 repeated values" },
      { p.older(list(large, p.get(0):rep(1000))), "repeated values" },
      { p.older(list(large, p.numpy_array("|u1", { 1 << 20 }, p.get(0)):rep(2))), "repeated values" },
      { p.older(p.put(1 << 30, "]")), "memo is out of order" },
      { p.older(("N0"):rep(10) .. ("\x80\2"):rep(10000000)), "10000000 instructions" },
      { p.older "\x8E\0\0\0\0\0\0\0\1", "truncated" },
      { p.older "\x8B\0\1\0\0", "255 bytes" },
      { p.older(p.storage("Float", "0", 1 << 40), { { "0", "", 1 << 40 } }), "truncated" },
      { files.zip { { "data.pkl", p.whole "N", method = 8, size = 1 << 31 } }, "more bytes than the archive can hold" },
    } do
      refuses(table.unpack(case))
    end
  end)

  it("is refused if its keys would take quadratic time", function()
    local function keyed(key_of)
      local entries = {}
      for i = 1, 1 << 14 do entries[i] = key_of(i) .. p.yes end
      return p.older(dict(table.concat(entries)))
    end
    assert.is_true(load(keyed(function(i) return int(i * 1000) end))[5000])
    refuses(keyed(function(i) return int(i * ((1 << 14) - 1)) end), "100000000 collisions")
    refuses(keyed(function(i) return p.real(1.5 + i * 2 ^ -50) end), "100000000 collisions")
  end)

  it("costs no memory for its views, however large", function()
    local views = p.older(list(tensor(six, 0, { 1 << 40, 6 }, { 0, 1 }):rep(100)), stored_six)
    neap.memory.collect()
    local before = neap.memory.stats().storages
    local loaded = load(views)
    assert.same({ 6 << 40, before + 1 }, { loaded[100]:numel(), neap.memory.stats().storages })
  end)
end)
