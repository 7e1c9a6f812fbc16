-- The standard layers as cases, and functions that write, index and take gradients.
local neap = require "neap"
local cases = require "scripts.onnx.cases"
local nn, F, func = neap.nn, neap.nn.functional, neap.func

neap.manual_seed(1)

-- A size is a number, or the name of an axis.
local SIZES = { { b = 2, t = 6, s = 3, h = 16, w = 12 }, { b = 1, t = 1, s = 9, h = 9, w = 31 },
  { b = 9, t = 17, s = 2, h = 45, w = 22 } }

local function add(name, model, ...)
  local calls, axes = {}, {}
  for number, sizes in ipairs(SIZES) do
    calls[number] = {}
    for i, shape in ipairs { ... } do
      local dims = {}
      axes[i] = {}
      for dim, size in ipairs(shape) do dims[dim], axes[i][dim] = sizes[size] or size, sizes[size] and size or false end
      calls[number][i] = shape.ids and neap.randint(1, shape.ids + 1, dims) or neap.randn(dims, { dtype = shape.dtype })
    end
  end
  if type(model) ~= "function" and name ~= "a compiled function" then
    if name:find "BatchNorm" then model(table.unpack(calls[3])) end
    model:eval()
  end
  cases.add(name, model, calls, { axes = axes, tolerance = name:find "16" and 4e-3 or nil })
end

local IMAGES, SEQUENCES = { "b", 4, "h", "w" }, { "t", "b", 8 }

for _, layer in ipairs {
  nn.Conv2d(4, 6, 3, { stride = 2, padding = 1, groups = 2 }), nn.Conv2d(4, 2, 4, { padding = "same" }),
  nn.Conv2d(4, 2, 3, { padding = 1, padding_mode = "reflect" }), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
  nn.BatchNorm2d(4),
  nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.LocalResponseNorm(3), nn.MaxPool2d(3, 2, 1), nn.PReLU(4),
  nn.MaxPool2d(2, { ceil_mode = true }), nn.AvgPool2d(2), nn.AvgPool2d(3, 2, 1, true, false), nn.AdaptiveAvgPool2d(1),
  nn.AdaptiveMaxPool2d(1), nn.Upsample { scale_factor = 2 }, nn.Upsample { size = { 7, 20 } },
  nn.Upsample { scale_factor = 2, mode = "bilinear" }, nn.Upsample { size = { 7, 20 }, mode = "bicubic" },
  nn.Upsample { scale_factor = 0.5, mode = "bilinear", align_corners = true }, nn.PixelShuffle(2), nn.Flatten(),
  nn.ReplicationPad2d(2), nn.ZeroPad2d { 1, 0, -1, 2 }, nn.Dropout2d(), nn.Softmax(2), nn.GLU(2), nn.Unfold(3),
} do
  add(tostring(layer), layer, IMAGES)
end

for _, layer in ipairs {
  nn.Linear(8, 3), nn.LayerNorm(8), nn.RMSNorm(8), nn.GELU(), nn.LSTM(8, 5, 2), nn.GRU(8, 5), nn.RNN(8, 5),
  nn.LSTM(8, 5, { bidirectional = true, batch_first = true }), nn.GRU(8, 5, 2, { bidirectional = true, bias = false }),
  nn.RNN(8, 5, { nonlinearity = "relu" }), nn.TransformerEncoderLayer(8, 2, 16),
} do
  add(tostring(layer):match "[^\n]*", layer, SEQUENCES)
end

for _, cell in ipairs { nn.LSTMCell(8, 5), nn.GRUCell(8, 5), nn.RNNCell(8, 5) } do
  add(tostring(cell), cell, { "b", 8 })
end
add("Conv1d", nn.Sequential(nn.Conv1d(4, 3, 3), nn.MaxPool1d(2), nn.ConvTranspose1d(3, 2, 2, 2)), { "b", 4, "w" })
add("Embedding", nn.Embedding(11, 4), { "b", "t", ids = 11 })
add("Bilinear", nn.Bilinear(3, 4, 2), { "b", 3 }, { "b", 4 })
add("MultiheadAttention", nn.MultiheadAttention(8, 2), SEQUENCES, { "s", "b", 8 }, { "s", "b", 8 })
add("Transformer", nn.Transformer(8, 2, 1, 1, 16), { "s", "b", 8 }, SEQUENCES)
add("CrossEntropyLoss", nn.CrossEntropyLoss { label_smoothing = 0.1 }, { "b", 5 }, { "b", ids = 5 })
add("float16", nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.SiLU()):to "float16",
  { "b", "t", 8, dtype = "float16" })

add("masked, grouped attention", function(q, k, m)
  return F.scaled_dot_product_attention(q, k, k * 2, { attn_mask = m:gt(0), enable_gqa = true })
end, { "b", 4, "t", 8 }, { "b", 2, "s", 8 }, { "t", "s" })
add("causal, grouped attention", function(q, k)
  return F.scaled_dot_product_attention(q, k, k * 2, { is_causal = true, enable_gqa = true })
end, { "b", 4, "t", 8 }, { "b", 2, "t", 8 })
add("attention over a cache", function(q, past)
  local keys = neap.cat({ past, q }, 3)
  local mask = neap.ones(q:size(3), keys:size(3), { dtype = "bool" }):tril(past:size(3))
  return F.scaled_dot_product_attention(q, keys, keys, { attn_mask = mask }), keys
end, { "b", 2, "t", 8 }, { "b", 2, "s", 8 })
add("grid_sample", function(x, theta)
  return F.grid_sample(x, F.affine_grid(theta, x.shape, false), { align_corners = false })
end, IMAGES, { "b", 2, 3 })
add("a skip connection", function(x)
  return neap.cat({ x, F.interpolate(F.max_pool2d(x, 2), { size = { x:size(3), x:size(4) } }) }, 2)
end, IMAGES)
add("writes through views", function(x)
  local y = neap.zeros(#x, x:size(2), 8)
  local last = y:select(2, -1)
  y[{ "...", { 1, 3 } }] = x[{ "...", { 2, 4 } }]
  y:transpose(1, 3)[{ { 2, -1, 2 } }]:add_(1)
  y[y:gt(1)] = 7
  return y, last * 2
end, { "b", "t", 8 })
add("sizes as numbers", function(x)
  local count = x:size(2)
  return x:sum(2) / math.sqrt(count), x:view(#x * count, -1)[{ { 1, (count + 1) // 2 } }], neap.arange(count) + #x,
    x[{ {}, { 1, 12 } }]:mean(2), x:flatten(2):var(2)
end, { "b", "t", 8 })
add("sorting", function(x, ids)
  return x:sort(2), x:argmax(3), x:cumsum(2), F.one_hot(ids, 8), x:gather(3, ids:unsqueeze(3)), x:topk(2)
end, { "b", "t", 8 }, { "b", "t", ids = 8 })
add("sorting NaN and infinity", function(x)
  local odd = x:masked_fill(x:gt(0.7), math.huge):masked_fill(x:lt(-0.7), 0 / 0)
  return odd:argsort(2), select(2, odd:topk(3))
end, { "b", 24 })
add("einsum", function(a, b) return neap.einsum("btd,bsd->bts", a, b), neap.einsum("btd,bsd,bse->bte", a, b, b) end,
  { "b", "t", 8 }, { "b", "s", 8 })

local function with_gradient(network)
  network:eval()
  return function(x)
    local y = network(x:requires_grad_())
    return y, neap.autograd.grad(y:sin():mean(), x)[1]
  end
end
add("an encoder's gradient", with_gradient(nn.TransformerEncoderLayer(8, 2, 16)), SEQUENCES)
add("a saliency map", with_gradient(nn.Sequential(nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2),
  nn.Conv2d(3, 3, 3, 2, 1), nn.GroupNorm(1, 3), nn.AvgPool2d(2))), { "b", 4, 13, 16 })

local mlp = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 1))
add("func.grad", func.grad(function(x) return mlp(x):sum() end), { "b", 3 })
add("func.jvp", function(x, v) return func.jvp(function(y) return mlp(y) end, { x }, { v }) end, { "b", 3 }, { "b", 3 })
add("a compiled function", neap.compile(function(x) return mlp(x):exp() end), { "b", 3 })
add("a checkpoint's gradient", function(x)
  return neap.autograd.grad(neap.autograd.checkpoint(mlp, x:requires_grad_()):sum(), x)
end, { "b", 3 })
add("float16 autocast", function(x) return neap.autocast("float16", mlp, x) end, { "b", 3 })

local Cube = neap.autograd.Function {
  forward = function(context, x)
    context:save_for_backward(x)
    return x ^ 3
  end,
  backward = function(context, grad) return grad * 3 * context:saved_tensors() ^ 2 end,
}
add("a custom function's gradient", function(x)
  return neap.autograd.grad(Cube(x:requires_grad_()):sum(), x)
end, { "b", 3 })

local hooked = nn.utils.weight_norm(nn.Linear(3, 2))
hooked:register_forward_hook(function(_, _, y) return y:tanh() end)
add("weight norm and a hook", hooked, { "b", 3 })

local encoder = nn.TransformerEncoderLayer(8, 2, 16, { batch_first = true }):eval()
add("a padding mask", function(x)
  local is_padding = x:select(3, 1):gt(0.5) & neap.arange(x:size(2)):gt(0)
  return encoder(x, { src_key_padding_mask = is_padding })
end, { "b", "t", 8 })
add("cdist", neap.cdist, { "h", 3 }, { "w", 3 })
add("a distribution", function(mean, x)
  return neap.distributions.Normal(mean, mean:exp()):log_prob(x):sum(-1)
end, { "b", 3 }, { "b", 3 })
add("shifted windows", function(x)
  return x:roll({ -2, -2 }, { 3, 4 }), x:unfold(3, 3, 2), neap.fft.fftshift(x, 4)
end, IMAGES)
add("a spectrogram", function(x)
  return neap.stft(x:tile(1, 8), 16, 4, 16, neap.hann_window(16), { return_complex = true }):abs()
end, { "b", "w" })
add("a ramp and a window", function(x)
  return x * neap.linspace(-1, 2, x:size(2)) * neap.hann_window(x:size(2)),
    x:narrow(2, 1, math.min(x:size(2), 15))
end, { "b", "t" })
