-- Low-rank adaptation: a Llama's weights stay as they are, and each attention matrix gains a product of two thin ones.
local neap = require "neap"
local pretrained = require "lib.pretrained"
local nn = neap.nn

local lora = {}

local TARGETS = { "q_proj", "k_proj", "v_proj", "o_proj" }
local SCALE = 2 -- alpha / rank

local Adapted = nn.Module:extend "Adapted"

-- The thin matrices are float32 whatever the base is, as small steps would vanish in bfloat16.
function Adapted:init(base, rank)
  local options = { bias = false, device = base.weight.device }
  self.base_layer = base
  self.lora_A = nn.Linear(base.weight:size(2), rank, options)
  self.lora_B = nn.Linear(rank, base.weight:size(1), options)
  nn.init.zeros_(self.lora_B.weight)
end

function Adapted:forward(x) return self.base_layer(x) + self.lora_B(SCALE * self.lora_A(x:float())):to(x.dtype) end

---Freezes a model, and gives it an adapter that changes nothing yet.
---@param model any
---@param rank integer
---@return any adapter a module of the new layers alone
function lora.attach(model, rank)
  if rank > model.config.width then
    error(("a rank of %d is past the model's width of %d"):format(rank, model.config.width), 0)
  end
  model:requires_grad_(false)
  local adapter = nn.ModuleList()
  for _, layer in ipairs(model.model.layers) do
    local added = nn.ModuleDict()
    for _, name in ipairs(TARGETS) do
      local adapted = Adapted(layer.self_attn[name], rank)
      layer.self_attn[name] = adapted
      added[name] = nn.ModuleDict { lora_A = adapted.lora_A, lora_B = adapted.lora_B }
    end
    adapter:append(added)
  end
  return adapter
end

local function rank_of(state)
  local first = state["0.q_proj.lora_A.weight"]
  return neap.is_tensor(first) and first:dim() == 2 and first:size(1) or nil
end

---Gives a model the adapter whose `state_dict` is in a file.
---@param model any
---@param path string
---@return any adapter
function lora.read(model, path)
  local state = pretrained.read_weights(path)
  local rank = rank_of(state) or error(path .. " is not an adapter from --save", 0)
  return pretrained.fill(lora.attach(model, rank --[[@as integer]]), state, path)
end

---Fails if an adapter could not be saved there, or would replace other weights, such as those that it needs.
---@param path string
function lora.check_destination(path)
  pretrained.check_destination(path)
  local has_weights, state = pcall(pretrained.read_weights, path)
  if has_weights and not rank_of(state) then
    error(("--save would replace %s, which holds weights that are not an adapter"):format(path), 0)
  end
end

return lora
