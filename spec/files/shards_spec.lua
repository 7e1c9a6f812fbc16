-- neap.load, on the index of a checkpoint in several files.
local neap = require "neap"
local check = require "spec.support.check"
local command = require "spec.support.command"
local files = require "spec.support.files"

local function in_folder(line) assert(os.execute(("cd %s && %s"):format(command.quote(files.path ""), line))) end

local function index(weight_map, name)
  return files.write(name or "model/model.safetensors.index.json", '{"metadata":{},"weight_map":' .. weight_map .. "}")
end

local BOTH = '{"a":"1.safetensors","b":"1.safetensors","c":"2.safetensors"}'

setup(function()
  files.open_folder()
  in_folder "mkdir -p model/sub snapshots/main"
  neap.save({ a = neap.ones(1 << 16), b = neap.tensor { 2 } }, files.path "model/1.safetensors")
  neap.save({ c = neap.zeros(1 << 16) }, files.path "model/2.safetensors")
  neap.save({ b = neap.tensor { 3 }, d = neap.tensor { 4 } }, files.path "model/sub/3.safetensors")
  neap.save({ e = "text" }, files.path "model/tree.safetensors")
  neap.save({ a = neap.ones(1) }, files.path "outside.safetensors")
end)
teardown(files.remove_folder)

describe("a sharded checkpoint", function()
  for _, device in ipairs(check.devices) do
    it("loads as one table to " .. device, function()
      local loaded = neap.load(index(BOTH), device)
      assert.same({ 1 << 16, 2, 0 }, { loaded.a:sum():item(), loaded.b:item(), loaded.c:sum():item() })
      assert.equal(neap.empty(0, { device = device }).device, loaded.c.device)
    end)
  end

  it("takes no more memory than its tensors", function()
    neap.memory.collect()
    neap.memory.reset_peak()
    local before = neap.memory.stats().peak_bytes
    neap.load(index(BOTH))
    assert.is_true(neap.memory.stats().peak_bytes - before < (8 << 16) + 4096)
  end)

  it("may use a subfolder, and keeps a tensor that its index does not list", function()
    local loaded = neap.load(index('{"b":"./sub/3.safetensors"}', "model/INDEX.JSON"))
    assert.same({ 3, 4 }, { loaded.b:item(), loaded.d:item() })
  end)

  it("loads from a folder of links, as in a Hugging Face cache", function()
    index(BOTH, "blob")
    in_folder "cd snapshots/main && ln -s ../../blob index.json && ln -s ../../model/?.safetensors ."
    check.values({ 2 }, neap.load(files.path "snapshots/main/index.json").b)
  end)

  it("cannot name a file outside its folder, or another index", function()
    for _, file in ipairs {
      "../outside.safetensors", "sub/../../outside.safetensors", files.path "outside.safetensors", "..", "",
      [[1.safetensors\u0000]],
    } do
      check.raises(function() neap.load(index('{"a":"' .. file .. '"}')) end, "index.json", "inside its folder")
    end
    check.raises(function() neap.load(index '{"a":"model.safetensors.index.json"}') end, "another index")
  end)

  it("is refused by its cause", function()
    for weight_map, cause in pairs {
      ['{"a":"9.safetensors"}'] = "9.safetensors: No such file",
      ['{"a":"2.safetensors"}'] = '"2.safetensors" lacks "a"',
      ['{"a":"1.safetensors","d":"sub/3.safetensors"}'] = '"b" is in both',
      ['{"a":"2.safetensors","a":"1.safetensors"}'] = "duplicate",
      ['{"e":"tree.safetensors"}'] = "not a table of tensors",
      ['{"a":null,"b":"1.safetensors"}'] = '"a" no file', ['{"a":1}'] = '"a" no file',
      ["{}"] = "no weight_map", ['["1.safetensors"]'] = "no weight_map", ['{"a":'] = "not JSON",
    } do
      check.raises(function() neap.load(index(weight_map)) end, "load: cannot read", cause)
    end
  end)
end)
