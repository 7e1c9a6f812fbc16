local command = require "spec.support.command"
local neap = require "neap"
local nn, F, optim = neap.nn, neap.nn.functional, neap.optim

local function help(subject) return (neap.help(subject):gsub("%s+", " ")) end
local function assert_has(text, part) assert.matches(part, text, 1, true) end

describe("neap.help", function()
  it("gives an op's signature, words and types, and the layer of that name", function()
    local text = help "conv2d"
    assert_has(text, "F.conv2d(input, weight, bias?, stride=1, padding=0, dilation=1, groups=1) 2-D convolution")
    assert_has(text, "Types: tensor input, tensor weight, tensor? bias")
    assert_has(text, "nn.Conv2d(in_channels, out_channels, kernel_size, stride=1")
    assert_has(help "BatchNorm2d", "A layer for F.batch_norm.")
  end)

  it("takes any of a function's names, or the function", function()
    for _, subject in ipairs { "neap.nn.functional.conv2d", "nn.functional.conv2d", F.conv2d } do
      assert.are.equal(help "F.conv2d", help(subject))
    end
    assert.is_nil(help "F.conv2d":find "nn.Conv2d")
    for _, subject in ipairs { "add_", "x:add", "ADD", neap.ones(1).add_ } do
      assert_has(help(subject), "neap.add(input, other, alpha=1)")
    end
    assert_has(help "linalg.svd", "neap.linalg.svd(A")
  end)

  it("describes a class from itself or from an instance", function()
    local layer = nn.Linear(2, 3)
    assert_has(help(layer), "nn.Linear(in_features, out_features, bias=true")
    assert.are.equal(help(nn.Linear), help(layer))
    assert_has(help(optim.Adam(layer:parameters())), "optim.Adam(params, lr=0.001, betas={0.9, 0.999}")
    assert_has(help(layer.state_dict), "module:state_dict() Parameters and persistent buffers by name.")
  end)

  it("lists a namespace, and searches for a word", function()
    assert_has(help(neap.linalg), "cholesky, ")
    assert.are.equal(help(neap.linalg), help "linalg")
    assert.matches("random_split.*DataLoader", help "neap.data")
    assert.matches("mention it: .*F.kl_div", help "Kullback")
    assert.are.equal('No name or description has "%[zz" in it.', help "%[zz")
  end)

  it("says where a script's own function or class is defined", function()
    assert.matches("^function%(a, b, %.%.%.%) Defined at .*help_spec.lua:%d+", help(function(a, b, ...)
      return a, b, ...
    end))
    local Block = nn.Module:extend "Block"
    function Block:init(width) self.width = width end
    assert.matches("^Block%(width%) Defined at", help(Block(3)))
    assert.are.equal("There is no help for 3.", help(3))
    assert.matches("help_spec.lua:%d+: help: needs a function", select(2, pcall(neap.help)))
  end)

  it("agrees with every call in the reference", function()
    local count = 0
    for line in io.lines "docs/reference.md" do
      local call = line:match "^| `(.-)` |" or line:match "^[%l_]+%.%u.*%)$"
      if call then
        assert_has(help(call:match "^[^(]+"), (call:gsub("\\|", "|")))
        count = count + 1
      end
    end
    assert.is_true(count > 400)
  end)

  it("needs no file, and loads only when it is called", function()
    local code = 'assert(not debug.getregistry()["neap.modules"]["neap.catalogue"]); '
      .. 'io.open, io.lines = nil; print(neap.help "no_grad")'
    assert_has(command.run({ "-e", code }).output, "without recording history")
  end)
end)
