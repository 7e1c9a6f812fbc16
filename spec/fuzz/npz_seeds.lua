local neap = require "neap"
local files = require "spec.support.files"

files.use_folder(arg[1])
local array = files.npy(">i2", "2,", "\0\1\1\0")
files.write("mixed", files.zip { { "a.npy", array }, { "b/", "" }, { "b/c.npy", array, method = 8 } })
files.write("text", files.zip {
  { "a.npy", array }, { "bytes.npy", files.npy("|S2", "2, 2", "a\0bc\0\0d\0", true) },
  { "names.npy", files.npy("<U2", "2,", files.pack("<I4", { 0xE9, 0x1F600, 97, 0 })), method = 8 },
  { "empty.npy", files.npy(">U0", "3, 2", "") }, { "objects.npy", files.npy("|O", "", ".") },
  { "fields.npy", files.npy_with_header("{'descr': [('a', '<f4')]}", "") },
})
neap.save({ x = neap.ones(2, 3), none = neap.zeros(0) }, files.path "saved.npz")
neap.save({}, files.path "empty.npz")
