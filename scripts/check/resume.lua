-- neap's half of scripts/check_resume.py: trains on from each checkpoint, and compares with PyTorch's weights.
local neap = require "neap"
local nn, optim, schedulers = neap.nn, neap.optim, neap.optim.lr_scheduler

local TOLERANCE = 1e-10

local Block, Net, Layers = nn.Module:extend "Block", nn.Module:extend "Net", nn.Module:extend "Layers"

local function parameter(...) return nn.Parameter(neap.zeros(...)) end

function Block:init()
  self.fc = nn.Linear(4, 4)
  self.mix = parameter(4, 4)
  self.shift = parameter(4)
end

function Block:forward(x) return self.fc(x):tanh():matmul(self.mix) + self.shift end

function Net:init()
  self.first = Block()
  self.unused = parameter(4)
  local weight = parameter(4, 4)
  self.second = Block()
  self.mix = parameter(4, 4)
  self.second.fc.weight, self.tied = weight, weight
end

function Net:forward(x) return self.second(self.first(x):matmul(self.mix)):matmul(self.tied) end

function Layers:init()
  self.attention = nn.MultiheadAttention(4, 2, { add_bias_kv = true, kdim = 4, vdim = 4 })
  self.lstm = nn.utils.weight_norm(nn.LSTM(4, 2, 2, { bidirectional = true }), "weight_hh_l0")
  self.decoder = nn.TransformerDecoderLayer(4, 2, 4, 0)
  self.normed = nn.utils.weight_norm(nn.Linear(4, 4))
  self.spectral = nn.utils.spectral_norm(nn.Linear(4, 4))
  self.gain = parameter(4)
end

function Layers:forward(x)
  x = self.lstm(self.attention(x, x, x) + x)
  return self.spectral(self.normed(self.decoder(x, x))) * self.gain
end

local LISTS = { whole = nn.Module.parameters, named = nn.Module.parameters }

function LISTS.split(model)
  local groups = { { params = {} }, { params = {} } }
  for _, tensor in model:named_parameters() do table.insert(groups[tensor:dim() > 1 and 1 or 2].params, tensor) end
  return groups
end

function LISTS.by_hand(model) return { model.first.fc.weight, model.first.mix, model.mix } end

function LISTS.joined(model)
  local list = model.second:parameters()
  for _, tensor in ipairs(model.first:parameters()) do table.insert(list, tensor) end
  table.insert(list, model.mix)
  return list
end

local function make_scheduler(name, options, optimizer)
  if name == "SequentialLR" then
    options.schedulers = { schedulers.LinearLR(optimizer), schedulers.CosineAnnealingLR(optimizer, 9) }
  elseif name == "LambdaLR" or name == "MultiplicativeLR" then
    options.lr_lambda = function(epoch) return 1 / (1 + epoch) end
  end
  return schedulers[name](optimizer, options)
end

local function largest_error(saved, after)
  local network = saved.network == "Net" and Net or Layers
  local model, expected, scaler = network():double(), network():double(), neap.amp.GradScaler()
  local optimizer = optim[saved.optimizer_name](LISTS[saved.listing](model))
  local scheduler = saved.scheduler and make_scheduler(saved.scheduler_name, saved.scheduler_options, optimizer)
  model:load_state_dict(saved.model)
  optimizer:load_state_dict(saved.optimizer)
  if scheduler then scheduler:load_state_dict(saved.scheduler) end
  scaler:load_state_dict(saved.scaler)
  assert(scaler:get_scale() == 8)
  for _ = 1, saved.steps do
    optimizer:step(function()
      model:zero_grad()
      local loss = (model(saved.x) - saved.x):square():mean()
      loss:backward()
      return loss
    end)
    if scheduler then scheduler:step(scheduler.patience and 1) end
  end
  expected:load_state_dict(after)
  local flatten = nn.utils.parameters_to_vector
  return (flatten(model:parameters()) - flatten(expected:parameters())):abs():amax():item()
end

local failures, worst = 0, 0
for _, path in ipairs(arg) do
  local saved = neap.load(path .. ".pt")
  local has_run, result = pcall(largest_error, saved, neap.load(path .. ".after.pt"))
  if has_run and result <= TOLERANCE then
    worst = math.max(worst, result)
  else
    failures = failures + 1
    print(saved.network, saved.listing, saved.optimizer_name, saved.scheduler_name or "", result)
  end
end
print(("%d of %d runs agree, within %.1e"):format(#arg - failures, #arg, worst))
os.exit(failures == 0)
