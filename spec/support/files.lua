-- A scratch folder, and the bytes of tensor files, built without neap's writers.
local command = require "spec.support.command"

local files = {}

local folder

function files.use_folder(path) folder = path end

function files.open_folder()
  folder = os.tmpname()
  assert(os.remove(folder) and os.execute("mkdir " .. command.quote(folder)))
end

function files.remove_folder() os.execute("rm -r " .. command.quote(folder)) end

function files.path(name) return folder .. "/" .. name end

function files.listing()
  local process <close> = assert(io.popen("ls -A " .. command.quote(folder)))
  return process:read "a"
end

function files.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

function files.write(name, bytes)
  local file <close> = assert(io.open(files.path(name), "wb"))
  assert(file:write(bytes))
  return files.path(name)
end

-- `format` is string.pack's for one value, with its byte order first.
function files.pack(format, values) return (format:rep(#values)):pack(table.unpack(values)) end

function files.safetensors(header, data) return ("<s8"):pack(header) .. (data or "") end

function files.entry(name, dtype, shape, first, stop)
  return ('"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]}'):format(name, dtype, shape, first, stop)
end

-- A file of one tensor, named x.
function files.single(dtype, shape, data)
  return files.safetensors("{" .. files.entry("x", dtype, shape, 0, #data) .. "}", data)
end

-- A checkpoint with this tree, and the tensor x.
function files.checkpoint(tree, version)
  local header = '{"__metadata__":{"neap.version":"%s","neap.tree":"%s"},%s}'
  return files.safetensors(header:format(version or 1, tree:gsub('"', '\\"'), files.entry("x", "U8", "", 0, 1)), "\7")
end

function files.npy_with_header(header, data, version)
  version = version or 1
  return "\x93NUMPY" .. string.pack(version == 1 and "<BBs2" or "<BBs4", version, 0, header) .. data
end

function files.npy(dtype, shape, data, is_fortran)
  local header = "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n"
  return files.npy_with_header(header:format(dtype, is_fortran and "True" or "False", shape), data)
end

local function crc32(bytes)
  local crc = 0xFFFFFFFF
  for i = 1, #bytes do
    crc = crc ~ bytes:byte(i)
    for _ = 1, 8 do crc = crc >> 1 ~ 0xEDB88320 & -(crc & 1) end
  end
  return crc ~ 0xFFFFFFFF
end

-- Each member is { name, bytes }, and may have a `method` (8 is deflate) and a false `size`.
function files.zip(members)
  local body, directory = "", ""
  for _, member in ipairs(members) do
    local name, bytes = member[1], member[2]
    local stored = member.method == 8 and string.pack("<BI2I2", 1, #bytes, #bytes ~ 0xFFFF) .. bytes or bytes
    local fields = string.pack("<I2I2I2I4I4I4I4I2I2", 20, 0, member.method or 0, 0x210000,
      member.crc or crc32(bytes), #stored, member.size or #bytes, #name, 0)
    directory = directory .. "PK\1\2\20\0" .. fields .. ("\0"):rep(10) .. string.pack("<I4", #body) .. name
    body = body .. "PK\3\4" .. fields .. name .. stored
  end
  return body .. directory .. "PK\5\6" .. string.pack("<I4I2I2I4I4I2", 0, #members, #members, #directory, #body, 0)
end

return files
