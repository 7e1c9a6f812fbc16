-- neap.load, on other tools' files and on bad ones.
local neap = require "neap"
local check = require "spec.support.check"
local files = require "spec.support.files"

local entry, npy, pack, safetensors, single, zip =
  files.entry, files.npy, files.pack, files.safetensors, files.single, files.zip

setup(files.open_folder)
teardown(files.remove_folder)

local function load(extension, bytes, ...) return neap.load(files.write("file." .. extension, bytes), ...) end

-- The error names the file and the cause, and comes before any tensor is allocated.
local function refuses(extension, bytes, ...)
  local path = files.write("file." .. extension, bytes)
  neap.memory.reset_peak()
  local before = neap.memory.stats().peak_bytes
  check.raises(function() neap.load(path) end, "load: cannot read " .. path, ...)
  assert.equal(before, neap.memory.stats().peak_bytes)
end

local function refuses_each(extension, cases)
  check.leaves_nothing(function()
    for _, case in ipairs(cases) do refuses(extension, table.unpack(case)) end
  end)
end

local function holds(dtype, values, tensor)
  assert.equal(dtype, tensor.dtype)
  check.values(values, tensor)
end

for _, device in ipairs(check.devices) do
  describe("loading to " .. device, function()
    it("widens the integers that neap lacks exactly, in either byte order", function()
      for _, case in ipairs {
        { "I8", "i1", "i1", "int8", { -128, -1, 127 } },
        { "I16", "i2", "i2", "int16", { -32768, 258, 32767 } },
        { "U16", "u2", "I2", "int32", { 0, 258, 65535 } },
        { "U32", "u4", "I4", "int64", { 0, 258, 0xFFFFFFFF } },
        { "U64", "u8", "I8", "int64", { 0, 258, math.maxinteger } },
        { "I32", "i4", "i4", "int32", { -0x80000000, 258, 1 } },
        { "F64", "f8", "d", "float64", { 0.1, -1 / 0, 3 } },
      } do
        local name, numpy_name, format, dtype, values = table.unpack(case)
        holds(dtype, values, load("safetensors", single(name, 3, pack("<" .. format, values)), device).x)
        for _, order in ipairs { "<", ">" } do
          holds(dtype, values, load("npy", npy(order .. numpy_name, "3,", pack(order .. format, values)), device))
        end
      end
    end)

    it("widens across the pieces of a long array", function()
      local loaded = load("npy", npy(">i2", "600000,", pack(">i2", { -2, 258, 3 }):rep(200000)), device)
      assert.is_true(loaded:cpu():equal(neap.tensor({ -2, 258, 3 }, "int32"):tile(200000)))
    end)

    it("reads Fortran order", function()
      local loaded = load("npy", npy("|u1", "2, 3, 2", "\1\7\3\9\5\11\2\8\4\10\6\12", true), device)
      check.values(neap.arange(1, 13):view(2, 3, 2):tolist(), loaded)
    end)
  end)
end

describe("a safetensors file", function()
  it("widens 8-bit floats, and reads any true byte as 1", function()
    local function read(dtype, data) return load("safetensors", single(dtype, #data, data)).x end
    holds("float16", { 2 ^ -9, 1, 448, -2, 0 / 0 }, read("F8_E4M3", "\1\x38\x7E\xC0\x7F"))
    holds("float16", { 2 ^ -16, 1, 57344, -1 / 0 }, read("F8_E5M2", "\1\x3C\x7B\xFC"))
    holds("float32", { 2 ^ -127, 1, 2 ^ 127, 0 / 0 }, read("F8_E8M0", "\0\x7F\xFE\xFF"))
    check.values(2, read("BOOL", "\0\2\255"):sum())
  end)

  it("may list its tensors in any order, unaligned, with metadata and spaces", function()
    local header = (' { %s,\n%s, %s, "__metadata__": {"by": "x"} } '):format(entry("b", "F32", "", 1, 5),
      entry("none", "F32", "0,2", 1, 1), entry("\\u00e9", "U8", 1, 0, 1))
    local loaded = load("safetensors", safetensors(header, "\9" .. pack("<f", { 1.5 })))
    assert.same({ 1.5, 9, "0x2" }, { loaded.b:item(), loaded["é"]:item(), tostring(loaded.none.shape) })
  end)

  it("is refused if it is inconsistent", function()
    local function two(first, second) return safetensors("{" .. first .. "," .. second .. "}", "abc") end
    refuses_each("safetensors", {
      { "some other kind of file", "not a safetensors file" },
      { safetensors '{"x":', "not valid JSON" },
      { safetensors " []", "not a JSON object" },
      { safetensors '{"x":{"dtype":"U8"}}', "'x'", "needs a dtype, a shape and two data_offsets" },
      { single("C32", 1, "12345678"), "'x'", "no dtype that holds C32" },
      { single("F32", "2,2", "abcd"), "'x'", "2x2 takes 16 bytes" },
      { single("U8", -1, "a"), "negative" },
      { single("U8", 1.0, "a"), "not a list of integers" },
      { single("U8", 1, "a") .. "bc", "2 bytes after its last tensor" },
      { two(entry("a", "U8", 2, 0, 2), entry("b", "U8", 2, 1, 3)), "'b' overlap" },
      { two(entry("a", "U8", 1, 0, 1), entry("b", "U8", 1, 2, 3)), "'b' come after a gap" },
      { two(entry("a", "U8", 1, 0, 1), entry("a", "U8", 2, 1, 3)), "duplicate" },
      { two(entry("a", "U8", 3, 0, 3), ""), "stray comma" },
      { two(" ", entry("a", "U8", 3, 0, 3)), "stray comma" },
      { two(entry("a", "U8", 1, 0, 1) .. "}", "{" .. entry("b", "U8", 2, 1, 3)), "not valid JSON" },
      { safetensors("{" .. entry("a", "U8", 1, 0, 1) .. ",", "a"), "not valid JSON" },
      { safetensors("{" .. entry("a", "U8", 1, 0, 1), "a"), "not valid JSON" },
    })
  end)

  it("may be empty, or have JSON's punctuation in its names", function()
    assert.same({}, load("safetensors", safetensors "{ } "))
    local header = "{" .. entry([[a,\"}\\]], "U8", "", 0, 1) .. "," .. entry("[,", "U8", "", 1, 2) .. "}"
    local loaded = load("safetensors", safetensors(header, "\1\2"))
    assert.same({ 1, 2 }, { loaded['a,"}\\']:item(), loaded["[,"]:item() })
  end)

  it("is refused at its first bad entry, before the rest of its header is parsed", function()
    refuses("safetensors", safetensors '{"x":{},"y":not JSON}', "'x'", "needs a dtype")
  end)

  it("is refused past a limit", function()
    refuses_each("safetensors", {
      { ("<I8"):pack(33 << 20) .. "{}", "limit of 32 MB" },
      { safetensors('{"x":[' .. ("{},"):rep(50000) .. "{}]}"), "limit of 100000 values" },
      { files.checkpoint(("["):rep(5000001)), "limit of 5000000 values" },
      { safetensors('{"x":' .. ("["):rep(100000)), "depth" },
      { single("U8", ("1,"):rep(10) .. "1", "a"), "at most 10 dimensions" },
      { single("F64", "4294967296,4294967296", ""), "2^44 elements" },
      { safetensors("{" .. entry("x", "U8", 1 << 40, 0, 1 << 40) .. "}"), "truncated", "'x'" },
      { files.checkpoint(("[1,"):rep(101) .. '{"tensor":"x"}' .. ("]"):rep(101)), "limit of 100 levels" },
    })
    finally(function() neap.memory.set_limit(nil, "cpu") end)
    neap.memory.set_limit(3 << 20, "cpu")
    refuses("safetensors", single("U16", 1 << 20, ("\0"):rep(2 << 20)), "need 4.0 MB", "limit on cpu is 3.0 MB")
  end)

  it("is refused if its checkpoint is newer or damaged", function()
    local checkpoint = files.checkpoint
    check.values(7, load("safetensors", checkpoint '["a",{"tensor":"x"}]').a)
    refuses_each("safetensors", {
      { checkpoint("[]", 2), "version 2", "newer neap" },
      { safetensors '{"__metadata__":{"neap.version":"1"}}', "only one of" },
      { checkpoint "[1,", "neap.tree is not valid JSON" },
      { checkpoint "[]", 'no place for the tensor "x"' },
      { checkpoint '{"tensor":"y"}', 'no tensor "y"' },
      { checkpoint "[1]", "a key has no value" },
      { checkpoint "[1,null]", "null" },
      { checkpoint "[1,2,1.0,3]", "invalid or repeated" },
      { checkpoint '[{"float":"7ff8000000000000"},1]', "invalid or repeated" },
      { checkpoint '{"code":"os.exit()"}', "no known kind" },
    })
  end)

  it("is refused if its checkpoint's keys would take quadratic time", function()
    local function keyed(key_of)
      local entries = {}
      for i = 1, 1 << 14 do entries[i] = key_of(i) .. ",1" end
      return files.checkpoint('["x",{"tensor":"x"},"keyed",[' .. table.concat(entries, ",") .. "]]")
    end
    assert.equal(1, load("safetensors", keyed(function(i) return i * 1000 end)).keyed[5000])
    refuses_each("safetensors", {
      { keyed(function(i) return i * ((1 << 14) - 1) end), "100000000 collisions" },
      { keyed(function(i) return ("%.17g"):format(1.5 + i * 2 ^ -50) end), "100000000 collisions" },
    })
  end)
end)

describe("an error", function()
  it("escapes a file's control characters and broken UTF-8, and keeps its text", function()
    local name = [[\u001b[2J\r\u009b\u007f é日😀]]
    refuses("safetensors", safetensors(('{"%s":1}'):format(name)), [['\x1B[2J\x0D\xC2\x9B\x7F é日😀']])
    refuses("npy", npy("\xE0\x80\x9B\xFF\xE6\x97", "", ""), [['\xE0\x80\x9B\xFF\xE6\x97']])
    check.raises(function() neap.io.read_csv(files.write("\a.csv", "a\n1\n\27c\n")) end, [[\x07.csv]], [["\x1Bc"]])
    check.raises(function() neap.nn.ReLU():load_state_dict { ["\27c"] = neap.ones(1) } end, [['\x1Bc' is unexpected]])
  end)
end)

describe("a .npy file", function()
  it("may have any version, and a header in another style", function()
    for version = 1, 3 do
      local header = '{ "shape" : (1L,2L), "fortran_order":False,\n"descr":"=u1"}'
      check.values({ { 1, 2 } }, load("npy", files.npy_with_header(header, "\1\2", version)))
    end
  end)

  it("is refused by its cause", function()
    refuses_each("npy", {
      { npy("|O", "1,", "\x80\4."), "pickled Python objects" },
      { npy("<U2", "", "abcdefgh"), "its text is not Unicode" },
      { npy("<c32", "", "abcdefgh"), "no dtype that holds '<c32'" },
      { files.npy_with_header("{'descr': [('a', '<f4')]}", ""), "structured" },
      { files.npy_with_header("{'descr': '|u1', 'shape': ()}", "a"), "not a dict of" },
      { npy("|u1", "__import__('os')", "a"), "not a dict of" },
      { files.npy_with_header("{}", "", 4), "version is 4" },
      { files.npy_with_header((" "):rep(10001), "", 2), "limit of 10000" },
      { npy("|u1", ("1,"):rep(11), "a"), "at most 10 dimensions" },
      { npy("|u1", "99999999999999999999,", "a"), "2^44 elements" },
      { npy("<f8", "1000000, 1000000", "a"), "truncated", "8000000000000 bytes" },
      { npy("|u1", "1,", "ab"), "goes on after its array" },
    })
  end)

  it("is refused if no dtype holds a value", function()
    check.leaves_nothing(check.raises, function() load("npy", npy("<u8", "", ("\xFF"):rep(8))) end, "2^63")
  end)
end)

describe("a .npz file", function()
  local array = npy(">i2", "2,", "\0\1\1\0")

  it("may be compressed, and hold folders and macOS's attributes", function()
    local loaded = load("npz", zip {
      { "a.npy", array }, { "b/", "" }, { "b/c.npy", array, method = 8 }, { "__MACOSX/._a.npy", "attributes" },
    })
    for name, tensor in pairs(loaded) do loaded[name] = tensor:tolist() end
    assert.same({ a = { 1, 256 }, ["b/c"] = { 1, 256 } }, loaded)
  end)

  it("is refused by its cause", function()
    refuses_each("npz", {
      { zip { { "a.npy", array }, { "b.npy", npy("<U2", "", "a") } }, "'b'", "truncated" },
      { zip { { "a.npy", npy("<U9999999999", "4000000, 4000000", "") } }, "'a'", "truncated" },
      { zip { { "notes.txt", "" } }, "'notes.txt', and no .npy file" },
      { zip { { "a.npy", array }, { "a", "" } }, "both 'a' and 'a.npy'" },
      { zip { { "a.npy", array }, { "a.npy", array } }, "'a.npy' twice" },
      { zip { { "a.npy", array, method = 12 } }, "a method that NumPy does not write" },
      { zip { { "a.npy", array, method = 8, size = 1 << 31 } }, "more bytes than the archive can hold" },
      { zip { { "a.npy", array:sub(1, -2) } }, "'a'", "truncated" },
    })
  end)

  it("gives text as strings, in nested lists", function()
    local loaded = load("npz", zip {
      { "a.npy", array }, { "one.npy", npy(">U2", "", pack(">I4", { 0x65E5, 0 })) },
      { "names.npy", npy("<U2", "3,", pack("<I4", { 0xE9, 0x1F600, 0, 97, 0, 0 })), method = 8 },
      { "bytes.npy", npy("|S2", "2, 2", "a\0\xFFc\0\0d\0", true) },
      { "blank.npy", npy("<U0", "2,", "") }, { "none.npy", npy("<U3", "2, 0", "") },
    })
    loaded.a = loaded.a:tolist()
    assert.same({
      a = { 1, 256 }, one = "日", names = { "é😀", "\0a", "" }, bytes = { { "a", "" }, { "\xFFc", "d" } },
      blank = { "", "" }, none = { {}, {} },
    }, loaded)
    assert.same({ "ab", "c" }, load("npy", npy("|S2", "2,", "abc\0")))
  end)

  it("keeps its numbers beside arrays that cannot be read, which it names, and which raise when used", function()
    local stderr, warning = io.stderr, nil
    finally(function() rawset(io, "stderr", stderr) end)
    rawset(io, "stderr", { write = function(_, ...) warning = table.concat { ... } end })
    for cause, bytes in pairs {
      pickled = npy("|O", "", "."), times = npy("<M8[ns]", "", "12345678"), Unicode = npy("<U1", "", "abcd"),
      structured = files.npy_with_header("{'descr': [('a', '<f4')]}", ""), ["2^63"] = npy("<u8", "", ("\xFF"):rep(8)),
      ["not a .npy file"] = "notes", ["2^24 strings"] = npy("<U0", "1000000, 1000000", ""),
      ["past the limit"] = npy("|S1", "1000000000, 0", ""),
    } do
      local name = bytes == "notes" and "\u{9B}b" or "\u{9B}b.npy"
      local loaded = load("npz", zip { { name, bytes }, { "a.npy", array } })
      check.values({ 1, 256 }, loaded.a)
      assert.is_nil(loaded.c)
      assert.truthy(warning:find([[file.npz loads without '\xC2\x9Bb']], 1, true) and warning:find(cause, 1, true))
      check.raises(function() return loaded["\u{9B}b"] end, "file.npz", cause)
    end
  end)

  it("is refused if its data fails the checksum", function()
    local damaged = zip { { "a.npy", array } }:gsub("\0\1\1\0PK", "\0\1\2\0PK")
    check.leaves_nothing(check.raises, function() load("npz", damaged) end, "'a'", "CRC")
  end)
end)

describe("load", function()
  it("refuses a file that is cut anywhere", function()
    local array = npy("<f4", "2,", "abcdefgh")
    for extension, whole in pairs {
      safetensors = single("F32", 2, "abcdefgh"), npy = array, npz = zip { { "a.npy", array } },
    } do
      refuses(extension, "", "empty")
      for length = 1, #whole - 1 do refuses(extension, whole:sub(1, length), "truncated") end
    end
  end)

  it("names what people mistake for weights", function()
    local pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
    for _, extension in ipairs { "pt", "pth", "bin", "safetensors", "npz" } do
      refuses_each(extension, {
        { pointer, "Git LFS pointer", "git lfs pull" },
        { "<!DOCTYPE html><html>", "web page" },
      })
    end
    refuses("bin", single("U8", 1, "a"), "looks like a .safetensors file")
    refuses("npy", zip { { "a.npy", "" } }, "looks like a .npz file")
    refuses("gguf", "GGUF", "must end in .safetensors, .npy, .npz or .pt")
  end)

  it("checks its arguments", function()
    check.raises(function() neap.load "absent.npy" end, "absent.npy", "No such file")
    check.raises(function() neap.load "spec" end, "folder")
    check.raises(function() neap.load "a\0.npy" end, "load: path")
    check.raises(function() neap.load("a.npy", { device = "tpu" }) end, "load: ", "tpu")
    check.raises(function() neap.load("a.npy", { map_location = "cpu" }) end, "map_location", "device")
  end)
end)
