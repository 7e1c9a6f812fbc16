local files = require "spec.support.files"
local p = require "spec.support.pickles"

local call, int, text = p.call, p.int, p.text
local storage, storages = p.storage("Float", "0", 4), { { "0", ("\1"):rep(16), 4 } }
local view, pair = p.tensor(storage, 1, { 2, 1 }, { 2, 0 }), text "a" .. "K\1"
local waves = p.storage("ComplexFloat", "0", 2, p.tuple(text "1", int(1), int(1)))

local seeds = { files.zip {
  { "m/data.pkl", p.whole(view), method = 8 }, { "m/byteorder", "big" }, { "m/data/0", storages[1][2], method = 8 },
} }
for _, case in ipairs {
  { p.list(view, call("torch._utils._rebuild_parameter", view), storage), storages },
  { p.tensor(waves, 0, {}, {}, p.dict(text "conj", p.yes, text "neg", p.yes)), { { "0", storages[1][2], 2 } } },
  { p.tensor_of("uint16", "0", 4, 2), { { "0", "abcd", 4 } } },
  { call("torch._tensor._rebuild_from_type_v2", p.name "torch._utils._rebuild_tensor", p.name "torch.Tensor",
    p.tuple(storage, "K\1))")), storages },
  { p.dict(text "k", p.put(0, p.list(p.none, p.real(1), "\x8A\9abcdefgh\xFF")), int(0), p.get(0) .. "2\x86") },
  { "\x8C\5torch\x94\x8C\4int8\x93\x8F(K\1\x90(h\0\x91\x87" },
  { p.list(call("collections.OrderedDict", p.list(p.list(pair))), call("collections.Counter", p.dict(pair))) },
  { p.list(call("__builtin__.set", p.list(pair)), call "collections.deque" .. "Na") },
  { p.list(call("torch.device", pair), call("__builtin__.complex", p.real(1), p.real(2))) },
  { p.numpy_array(">i2", { 1, 2 }, call("_codecs.encode", text "abcé", text "latin1"), true) },
  { p.list(p.numpy_array("<U1", { 1, 1 }, p.bytes "a\0\0\0"), p.numpy_scalar(">u2", "ab")) },
  { call("numpy._core.numeric._frombuffer", p.bytes "ab", p.numpy_dtype "|b1", p.ints { 2, 1 }, text "K",
    p.ints { 1, 0 }) },
  { p.dict(text "k", p.with_state(call "a.B", p.dict(text "_modules", p.none))) },
} do
  seeds[#seeds + 1] = p.older(case[1], case[2])
  seeds[#seeds + 1] = p.zipped(case[1], case[2])
end
require "spec.fuzz.seeds"(seeds)
