-- The C functions that a replay may skip, since all that they do shows in tensors or in Lua's values. A call of any
-- other keeps a function from replaying. src/binding/compile/reach.h has the kinds.
local private = ...
local core = require "neap.core"
local native = require "neap.nn.native"

local internal, know = core.internal, private.know_native
local registry = private.debug.getregistry()

---@param kind string
---@param library? table
---@param names string
local function know_all(kind, library, names)
  for name in names:gmatch "%S+" do know(kind, library and rawget(library, name)) end
end

know_all("passes", _ENV, "assert error getmetatable ipairs missing_string_method rawequal select tonumber type")
know_all("catches", _ENV, "pcall xpcall")
know_all("reads", _ENV, "next pairs rawget rawlen rawset")
know_all("formats", _ENV, "tostring")
know_all("sets metatable", _ENV, "setmetatable")
know("passes", (ipairs {}))
know_all("passes", math, [[abs acos asin atan ceil cos deg exp floor fmod log max min modf rad sin sqrt tan
  tointeger type ult]])
know_all("passes", string, "byte char find gmatch len lower match pack packsize rep reverse sub unpack upper")
know_all("reads", string, "gsub")
know_all("formats", string, "format")
know("iterates", ("a"):gmatch "a")
know_all("passes", table, "concat insert move pack remove sort unpack")
know_all("passes", utf8, "char codepoint len offset")
know_all("passes", coroutine, "isyieldable running")

-- All ops are one C function, and so are all operators.
know_all("reads", core, "add tensor")
know_all("reads", registry["neap.Tensor"], "__add __eq __lt __le __index __newindex __len __close")
know_all("reads", internal.methods, "size stride dim numel element_size is_floating_point is_complex tolist free")
know_all("item", internal.methods, "item")
know_all("passes", core, "is_tensor device get_num_threads frombuffer")
know_all("passes", core.cuda, "is_available device_count")
know_all("passes", internal, "guard mode autocast_guard autocast_dtype is_parameter raise setting")
know_all("passes", registry["neap.Guard"], "__close")
know_all("passes", private, [[add_hook remove_hook record_custom last_write keep segment_start tensor_of hooks_alike
  in_vmap in_jvp with_tangents running_transforms vmap_in vmap_out share_elements
  number_in stand_in adopt without_history tangent_of set_tangent
  storage_facts innermost_vmap vmaps_of survey_graph open_vmaps live checkpoint mark_random
  rewind_random is_generator running_site set_tracing vouch forbid_replay]])
know("passes", private.launch_foreign)
know("forwards", private.call_compiled)
know_all("passes", private.dist, "join joined_rank")
know_all("passes", private.debug, "getmetatable")

know_all("passes", registry["neap.Module"], "__index __newindex __len __pairs")
know_all("forwards", registry["neap.Module"], "__call")
know_all("passes", native, "construct contents is_module set_buffer set_hooks was_read")
know("forwards", native.method(print))
