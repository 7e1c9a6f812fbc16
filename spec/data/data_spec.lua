-- Datasets, samplers and the loader, in the script's own thread.
local neap = require "neap"
local check = require "spec.support.check"
local command = require "spec.support.command"
local support = require "spec.support.data"
local data, epoch = neap.data, support.epoch

local function counting(size) return data.TensorDataset(neap.arange(1, size + 1)) end

local function sorted(list)
  table.sort(list)
  return list
end

local function order_of(dataset, options) return check.flatten(epoch(data.DataLoader(dataset, options))) end

describe("datasets", function()
  it("have their size as their length, as samplers do", function()
    local five = counting(5)
    assert.same({ 5, 2, 10, 5 },
      { #five, #data.Subset(five, { 1, 3 }), #data.ConcatDataset { five, five }, #data.RandomSampler(five) })
    check.raises(function() data.ConcatDataset(five) end, "must be a list", "got a table")
    check.raises(function() data.ConcatDataset(counting(0)) end, "must be a list")
  end)

  it("index tensors together", function()
    local dataset = data.TensorDataset(neap.tensor { { 1, 2 }, { 3, 4 } }, neap.tensor { 7, 8 })
    local row, label = dataset:get(2)
    assert.same({ 2, { 3, 4 }, 8 }, { dataset:size(), row:tolist(), label:item() })
    check.raises(function() dataset:get(0) end, "index 0 is out of range for 2 items")
    check.raises(function() for batch in data.DataLoader(dataset) do assert(batch) end end, "loader:iter()")
    check.raises(function() data.TensorDataset(neap.ones(2), neap.ones(3)) end, "one first size")
    check.raises(function() data.TensorDataset() end, "at least one tensor")
  end)

  it("take subsets and join", function()
    local joined = data.ConcatDataset { counting(2), counting(0), data.Subset(counting(9), { 9, 4 }) }
    assert.same({ 1, 2, 9, 4 }, order_of(joined))
    assert.same({ 2, 9 }, order_of(data.Subset(data.Subset(counting(9), { 9, 4, 2 }), { 3, 1 })))
    check.raises(function() data.Subset(counting(2), { 3 }) end, "index 3 is out of range")
  end)

  it("split by counts or fractions, sharing no item", function()
    for _, lengths in ipairs { { 8, 2, 1 }, { 0.7, 0.2, 0.1 } } do
      local parts = data.random_split(counting(11), lengths)
      assert.same({ 8, 2, 1 }, { parts[1]:size(), parts[2]:size(), parts[3]:size() })
      assert.same(order_of(counting(11)), sorted(order_of(data.ConcatDataset(parts))))
    end
    local function first_part() return order_of(data.random_split(counting(50), { 25, 25 }, { seed = 4 })[1]) end
    assert.same(first_part(), first_part())
    check.raises(function() data.random_split(counting(5), { 2, 2 }) end, "add up to 5")
  end)

  it("let no sum of sizes wrap round", function()
    local most = math.maxinteger
    local function sized(size) return { size = function() return size end, get = function(_, i) return i end } end
    for _, lengths in ipairs { { most, 2 }, { most, most, 3 }, { most, most, 5 } } do
      check.raises(function() data.random_split(counting(3), lengths) end, "add up to 3")
    end
    check.raises(function() data.random_split(sized(most), { 0.5, 0.5 }) end, "limit of 2^44")
    check.raises(function() data.ConcatDataset { sized(most), sized(most), counting(5) } end, "datasets 1 to 2")
    assert.equal(most, #data.ConcatDataset { sized(most - 1), counting(1) })
    assert.same({ 1, 2, 3 }, data.DataLoader(counting(3), { batch_size = most }):iter()():tolist())
  end)
end)

describe("ImageFolder", function()
  local root

  local function put(path, image)
    path = root .. "/" .. path
    assert(os.execute("mkdir -p " .. command.quote(path:match ".*/")))
    if image then neap.io.write_image(path, image) else assert(io.open(path, "w")):write "text":close() end
  end

  local function plain(channels, value) return neap.full({ channels, 4, 4 }, value, { dtype = "uint8" }) end

  before_each(function()
    root = os.tmpname()
    assert(os.remove(root))
    put("dog/b.PNG", plain(1, 20))
    put("dog/more/a.png", plain(4, 30))
    put("cat/z.png", plain(3, 10))
  end)

  after_each(function() os.execute("rm -r " .. command.quote(root)) end)

  it("numbers classes by name, and reads every image as RGB", function()
    for _, clutter in ipairs { "notes.txt", "cat/Thumbs.db", "cat/._z.png", ".cache/x.png", "__MACOSX/cat/z.png" } do
      put(clutter)
    end
    assert(os.execute(("ln -s .. %s/dog/loop"):format(command.quote(root))))
    local folder = data.ImageFolder(root .. "/")
    assert.same({ { "cat", "dog" }, { cat = 1, dog = 2 } }, { folder.classes, folder.class_to_idx })
    assert.same({ root .. "/cat/Thumbs.db", root .. "/notes.txt" }, folder.skipped)
    for workers = 0, 2, 2 do
      for images, labels in data.DataLoader(folder, { batch_size = 3, num_workers = workers }):iter() do
        assert.is_true(images:equal(neap.stack { plain(3, 10), plain(3, 20), plain(3, 30) }))
        check.values({ 1, 2, 2 }, labels)
      end
    end
  end)

  it("transforms images and targets", function()
    local image, target = data.ImageFolder(root, data.transforms.CenterCrop(1), function(n) return -n end):get(2)
    assert.same({ { { { 20 } }, { { 20 } }, { { 20 } } }, -2 }, { image:tolist(), target })
  end)

  it("turns photos upright, and scales 16 bits unless its loader keeps them", function()
    local images = require "spec.support.images"
    local turned = images.png { width = 2, before = images.chunk("eXIf", images.exif(6, ">")), "\1\2" }
    assert(io.open(root .. "/cat/a.png", "wb")):write(turned):close()
    put("cat/b.png", neap.tensor({ { 257, 65535 } }, { dtype = "int32" }))
    local folder = data.ImageFolder(root)
    check.values({ { 1 }, { 2 } }, folder:get(1)[3])
    check.values({ { 1, 255 } }, folder:get(2)[3])
    local deep = data.ImageFolder(root, { loader = neap.io.read_image })
    check.values({ { { 257, 65535 } } }, (deep:get(2)))
    check.raises(function() data.DataLoader(deep, { batch_size = 2 }):iter()() end, "uint8 in item 1, but int32")
  end)

  it("leaves no image out unless it is told to", function()
    put "cat/y.WEBP"
    check.raises(function() data.ImageFolder(root) end, "y.WEBP is neither PNG nor JPEG")
    assert.equal(4, #data.ImageFolder(root, { loader = print }))
    assert.equal(3, #data.ImageFolder(root, { is_valid_file = function(path) return path:lower():find "png$" end }))
    assert(os.execute(("ln -s absent %s/cat/a.png"):format(command.quote(root))))
    check.raises(function() data.ImageFolder(root) end, "a.png is a broken link")
  end)

  it("names what is wrong with a folder or a file", function()
    check.raises(function() data.ImageFolder(root .. "/absent") end, "absent", "No such file")
    check.raises(function() data.ImageFolder(root .. "/cat") end, "has no folders")
    put "bird/a.txt"
    check.raises(function() data.ImageFolder(root) end, "bird has no PNG or JPEG", "a.txt")
    assert.equal(3, #data.ImageFolder(root, { allow_empty = true }).classes)
    put "bird/broken.jpg"
    check.raises(function() data.DataLoader(data.ImageFolder(root)):iter()() end, "item 1", "broken.jpg")
  end)
end)

describe("samplers", function()
  it("draw with and without replacement", function()
    local dataset = counting(3)
    local twice = data.RandomSampler(dataset, { num_samples = 6 })
    assert.same({ 1, 1, 2, 2, 3, 3 }, sorted(order_of(dataset, { sampler = twice })))
    local drawn = sorted(order_of(dataset, { sampler = data.RandomSampler(dataset, true, 60), seed = 1 }))
    assert.same({ 60, 1, 3 }, { #drawn, drawn[1], drawn[60] })
    assert.same({ 2, 2, 2 }, order_of(dataset, { sampler = data.WeightedRandomSampler({ 0, 5, 0 }, 3) }))
    assert.same({ 1, 3 }, sorted(order_of(dataset, { sampler = data.WeightedRandomSampler({ 1, 0, 9 }, 2, false) })))
    assert.same({ 1, 3 }, sorted(order_of(dataset, { sampler = data.SubsetRandomSampler { 3, 1 } })))
    check.raises(function() data.WeightedRandomSampler({ 0, 1 }, 2, false) end, "needs 2 weights above 0")
  end)

  it("may be a list, or a script's own object, which is told the epoch", function()
    assert.same({ 3, 1 }, order_of(counting(3), { sampler = { 3, 1 } }))
    local sampler = { size = function() return 1 end }
    function sampler:set_epoch(number) self.epoch = number end
    function sampler:indices() return { self.epoch } end
    local loader = data.DataLoader(counting(9), { sampler = sampler })
    assert.same({ 1, 2 }, check.flatten { epoch(loader), epoch(loader) })
    loader:set_epoch(7)
    assert.same({ 7 }, check.flatten(epoch(loader)))
    local uneven = { size = function() return 2 end, batches = function() return { { 3 }, { 1, 2 } } end }
    assert.same({ { { 3 } }, { { 1, 2 } } }, epoch(data.DataLoader(counting(3), { batch_sampler = uneven })))
    check.raises(function() data.DataLoader(counting(3), { sampler = { 0 } }):iter()() end, "count from 1")
  end)

  it("give a repeated item new random numbers", function()
    local batches = epoch(data.DataLoader(support.noisy(2), { sampler = { 1, 1 } }))
    assert.not_same(batches[1][1], batches[2][1])
  end)
end)

describe("DataLoader", function()
  it("cuts batches, and may drop a short one", function()
    local loader = data.DataLoader(counting(5), { batch_size = 2 })
    assert.same({ 3, { { { 1, 2 } }, { { 3, 4 } }, { { 5 } } } }, { #loader, epoch(loader) })
    loader = data.DataLoader(counting(5), { batch_size = 2, drop_last = true })
    assert.same({ 2, { 1, 2, 3, 4 } }, { #loader, check.flatten(epoch(loader)) })
    assert.same({}, epoch(data.DataLoader(counting(0), { shuffle = true, num_workers = 2 })))
  end)

  it("shuffles anew in each epoch, as manual_seed decides", function()
    local function two_epochs()
      neap.manual_seed(5)
      local loader = data.DataLoader(counting(30), { batch_size = 7, shuffle = true })
      return { check.flatten(epoch(loader)), check.flatten(epoch(loader)) }
    end
    local orders = two_epochs()
    assert.same(orders, two_epochs())
    assert.not_same(orders[1], orders[2])
    assert.same(order_of(counting(30)), sorted(orders[2]))
  end)

  it("leaves the script's random streams alone", function()
    local loader = data.DataLoader(support.noisy(4), { shuffle = true })
    local function draw_after(action)
      neap.manual_seed(1)
      math.randomseed(1)
      action(loader)
      return { neap.rand(2):tolist(), math.random(1 << 40) }
    end
    assert.same(draw_after(type), draw_after(epoch))
  end)

  it("collates numbers, booleans, strings and tables", function()
    local dataset = support.dataset(2, function(i) return i, i / 4, { name = "n" .. i, flags = { i == 1 } } end)
    local whole, real, record = data.DataLoader(dataset, 2):iter()()
    assert.same({ "int64", "float64", { 0.25, 0.5 } }, { whole.dtype, real.dtype, real:tolist() })
    assert.same({ { "n1", "n2" }, { true, false } }, { record.name, record.flags[1]:tolist() })
  end)

  it("explains items that do not match, and takes a collate_fn for them", function()
    local ragged = support.dataset(2, neap.ones)
    check.raises(function() data.DataLoader(ragged, 2):iter()() end, "result 1", "collate_fn")
    local function join(items) return neap.cat { items[1][1], items[2][1] } end
    assert.same({ 1, 1, 1 }, order_of(ragged, { batch_size = 2, collate_fn = join }))
  end)

  it("honours a TensorDataset whose get is replaced", function()
    local dataset = counting(2)
    function dataset.get(_, index) return -index end
    assert.same({ -1, -2 }, order_of(dataset))
  end)

  for _, device in ipairs(check.devices) do
    it("batches tensors on " .. device .. ", with their gradients", function()
      local leaf = neap.ones(3, { device = device, requires_grad = true })
      for batch in data.DataLoader(data.TensorDataset(leaf), 2):iter() do (batch * #batch):sum():backward() end
      check.values({ 2, 2, 1 }, leaf.grad)
    end)
  end

  it("refuses bad options", function()
    local dataset = counting(3)
    check.raises(function() data.DataLoader(neap.ones(3)) end, "size and get")
    check.raises(function() data.DataLoader(dataset, { batch_size = 0 }) end, "batch_size")
    check.raises(function() data.DataLoader(dataset, { num_workers = 1000 }) end, "at most 256")
    check.raises(function() data.DataLoader(dataset, { shuffle = true, sampler = { 1 } }) end, "shuffle")
    check.raises(function() data.DataLoader(dataset).iter() end, "colon")
    check.raises(function() data.DataLoader(support.dataset(1, function() end)):iter()() end, "returned nothing")
  end)

  it("keeps a loaded place when the loop sets the same epoch, but only once", function()
    local loader, resumed = data.DataLoader(counting(6), 2), data.DataLoader(counting(6), 2)
    loader:iter()()
    resumed:load_state_dict(loader:state_dict())
    for _, expected in ipairs { { 3, 4, 5, 6 }, { 1, 2, 3, 4, 5, 6 } } do
      resumed:set_epoch(1)
      assert.same(expected, check.flatten(epoch(resumed)))
    end
  end)

  it("refuses the state of another loader, and keeps its own", function()
    local loader = data.DataLoader(counting(6), 2)
    local before = loader:state_dict()
    check.raises(function() loader:load_state_dict(data.DataLoader(counting(6), 3):state_dict()) end, "batch_size = 3")
    check.raises(function() loader:load_state_dict {} end, "seed")
    assert.same(before, loader:state_dict())
  end)
end)
