-- The bytes of pickles, and of the files that torch.save makes of them. Each piece leaves one value on the stack.
local files = require "spec.support.files"

local pickles = { none = "N", yes = "\x88", no = "\x89" }

local function joined(...) return table.concat { ... } end

function pickles.int(number) return ("<BBi8"):pack(0x8A, 8, number) end
function pickles.real(number) return (">c1d"):pack("G", number) end
function pickles.text(text) return ("<c1s4"):pack("X", text) end
function pickles.bytes(bytes) return ("<c1s4"):pack("B", bytes) end
function pickles.tuple(...) return "(" .. joined(...) .. "t" end
function pickles.list(...) return "](" .. joined(...) .. "e" end
function pickles.entries(...) return "(" .. joined(...) .. "u" end
function pickles.dict(...) return "}" .. pickles.entries(...) end
function pickles.name(name) return ("c%s\n%s\n"):format(name:match "(.*)%.(.*)") end
function pickles.call(name, ...) return pickles.name(name) .. pickles.tuple(...) .. "R" end
function pickles.with_state(object, state) return object .. state .. "b" end
function pickles.put(index, value) return value .. ("<c1I4"):pack("r", index) end
function pickles.get(index) return ("<c1I4"):pack("j", index) end

local int, text, tuple, call = pickles.int, pickles.text, pickles.tuple, pickles.call

function pickles.ints(numbers)
  local pieces = {}
  for i, number in ipairs(numbers) do pieces[i] = int(number) end
  return tuple(table.concat(pieces))
end

function pickles.storage(kind, key, length, part)
  local class = pickles.name("torch." .. kind .. "Storage")
  return tuple(text "storage", class, text(key), text "cuda:3", int(length), part or "") .. "Q"
end

local function rebuilt(version, storage, offset, shape, strides, ...)
  return call("torch._utils._rebuild_tensor_v" .. version, storage, int(offset), pickles.ints(shape),
    pickles.ints(strides), pickles.no, call "collections.OrderedDict", ...)
end

function pickles.tensor(...) return rebuilt(2, ...) end

-- For the dtypes that have no class of storage.
function pickles.tensor_of(dtype, key, bytes, length)
  return rebuilt(3, pickles.storage("Untyped", key, bytes), 0, { length }, { 1 }, pickles.name("torch." .. dtype))
end

function pickles.numpy_dtype(code)
  return pickles.with_state(call("numpy.dtype", text(code:sub(2))), tuple(int(3), text(code:sub(1, 1))))
end

function pickles.numpy_scalar(code, bytes)
  return call("numpy._core.multiarray.scalar", pickles.numpy_dtype(code), pickles.bytes(bytes))
end

-- `data` is a piece.
function pickles.numpy_array(code, shape, data, is_fortran)
  return pickles.with_state(call("numpy.core.multiarray._reconstruct", pickles.name "numpy.ndarray"),
    tuple(int(1), pickles.ints(shape), pickles.numpy_dtype(code), is_fortran and pickles.yes or pickles.no, data))
end

function pickles.whole(value) return "\x80\2" .. value .. "." end

-- In both forms, each storage is { key, bytes, its count of elements }.
function pickles.zipped(value, storages)
  local members = { { "model/data.pkl", pickles.whole(value) } }
  for i, storage in ipairs(storages or {}) do members[i + 1] = { "model/data/" .. storage[1], storage[2] } end
  return files.zip(members)
end

function pickles.older(value, storages)
  local keys, data, whole = {}, {}, pickles.whole
  for i, storage in ipairs(storages or {}) do
    keys[i], data[i] = text(storage[1]), ("<i8"):pack(storage[3]) .. storage[2]
  end
  return joined(whole "\x8A\10\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19", whole(int(1001)), whole "}", whole(value),
    whole(pickles.list(table.concat(keys))), table.concat(data))
end

return pickles
