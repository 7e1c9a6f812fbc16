-- ResNet-18, with the layers' names that timm and torchvision use.
local neap = require "neap"
local pretrained = require "lib.pretrained"
local nn, F, transforms = neap.nn, neap.nn.functional, neap.data.transforms

local resnet = {}

---@type examples.Source
local SOURCE = { repository = "timm/resnet18.a1_in1k", files = { "config.json", "model.safetensors" } }

local function convolution(inputs, outputs, size, stride)
  return nn.Conv2d(inputs, outputs, size, stride, size // 2, { bias = false })
end

local Block = nn.Module:extend "Block"

function Block:init(inputs, outputs, stride)
  self.conv1 = convolution(inputs, outputs, 3, stride)
  self.bn1 = nn.BatchNorm2d(outputs)
  self.conv2 = convolution(outputs, outputs, 3, 1)
  self.bn2 = nn.BatchNorm2d(outputs)
  if stride > 1 or inputs ~= outputs then
    self.downsample = nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
  end
end

function Block:forward(x)
  local change = self.bn2(self.conv2(self.bn1(self.conv1(x)):relu()))
  return (change + (self.downsample and self.downsample(x) or x)):relu()
end

local ResNet = nn.Module:extend "ResNet"

function ResNet:init(width, class_count)
  local inputs = 64
  self.conv1 = convolution(3, inputs, 7, 2)
  self.bn1 = nn.BatchNorm2d(inputs)
  for stage = 1, 4 do
    local stride, outputs = stage == 1 and 1 or 2, width << (stage - 1)
    self["layer" .. stage] = nn.Sequential(Block(inputs, outputs, stride), Block(outputs, outputs, 1))
    inputs = outputs
  end
  self.fc = nn.Linear(inputs, class_count)
end

function ResNet:forward(images)
  local x = F.max_pool2d(self.bn1(self.conv1(images)):relu(), 3, 2, 1)
  for stage = 1, 4 do x = self["layer" .. stage](x) end
  return self.fc(x:mean { dim = { 3, 4 } })
end

---@param path string?
---@return examples.Folder
function resnet.open(path) return pretrained.open(path, SOURCE, "architecture", "resnet18") end

---@param folder examples.Folder
---@param path? string a file of `resnet.save`, to read instead of the folder's weights
---@return any model
---@return string[]? names of the classes, if they were saved
function resnet.read_model(folder, path)
  local width = folder:count("num_features", 2048) // 8
  path = path or folder:weights_file()
  local file = pretrained.read_weights(path)
  local is_tuned = type(file.classes) == "table" and type(file.weights) == "table"
  local class_count = is_tuned and #file.classes or folder:count("num_classes", 100000)
  local model = pretrained.fill(ResNet(width, class_count), is_tuned and file.weights or file, path)
  return model, is_tuned and file.classes or nil
end

---@param model any
---@param classes string[]
---@param path string
function resnet.save(model, classes, path) neap.save({ weights = model:state_dict(), classes = classes }, path) end

---Reads a PNG or a JPEG as three channels, the way up that the camera recorded.
---@param path string
---@return any
function resnet.read_photo(path) return neap.io.read_image(path, "rgb", true) end

local function read_triple(folder, name, expected, is_valid)
  return folder:setting(name, "3 " .. expected, function(list)
    return type(list) == "table" and #list == 3 and is_valid(list[1]) and is_valid(list[2]) and is_valid(list[3])
  end)
end

---What turns a photo into the network's input, as the configuration describes it.
---@param folder examples.Folder
---@return function for_testing takes the centre
---@return function for_training takes a random part, which it may mirror
function resnet.read_transforms(folder)
  local function is_number(value) return type(value) == "number" end
  local size = read_triple(folder, "pretrained_cfg.input_size", "sizes of at most 4096", function(value)
    return math.type(value) == "integer" and value >= 1 and value <= 4096
  end)[2]
  local share = folder:setting("pretrained_cfg.crop_pct", "from 0.5 to 1", function(value)
    return is_number(value) and value >= 0.5 and value <= 1
  end)
  local mode = folder:setting("pretrained_cfg.interpolation", "bicubic or bilinear", function(value)
    return value == "bicubic" or value == "bilinear"
  end)
  local normalize = transforms.Normalize(read_triple(folder, "pretrained_cfg.mean", "numbers", is_number),
    read_triple(folder, "pretrained_cfg.std", "numbers", is_number))
  local centre = transforms.Compose {
    transforms.Resize(math.floor(size / share), mode), transforms.CenterCrop(size), transforms.ToTensor(), normalize,
  }
  return centre, transforms.Compose {
    transforms.RandomResizedCrop(size, { scale = { 0.5, 1 }, interpolation = mode }),
    transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalize,
  }
end

return resnet
