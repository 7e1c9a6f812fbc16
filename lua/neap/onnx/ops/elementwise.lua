-- The formulas of kernels/formulas.h. Their operands come as values of the dtype that they are computed in.
local nodes = require "neap.onnx.nodes"

local new, binary, cast, where = nodes.new, nodes.binary, nodes.cast, nodes.where
local eq, lt, le, gt, ge = nodes.eq, nodes.lt, nodes.le, nodes.gt, nodes.ge

---@return fun(a: any): any
local function unary(op, attributes, dtype)
  return function(a) return new(op, { a }, attributes, dtype) end
end

---@return fun(a: any, b: any): any
local function of_two(op)
  return function(a, b) return binary(op, a, b) end
end

local abs, exp, log, sqrt, tanh = unary "Abs", unary "Exp", unary "Log", unary "Sqrt", unary "Tanh"
local erf, floor, sigmoid = unary "Erf", unary "Floor", unary "Sigmoid"
local negate, isnan = unary "Not", unary("IsNaN", nil, "bool")
local max, min, both, either = of_two "Max", of_two "Min", of_two "And", of_two "Or"

local function is_real(a) return nodes.is_floating(a.dtype) end
local function isinf(a) return eq(abs(a), math.huge) end
local function sign(a) return where(eq(a, a), new("Sign", { a }), 0) end
local function trunc(a) return is_real(a) and new("Sign", { a }) * floor(abs(a)) or a end
local function constant(number, like) return nodes.scalar(number, like.dtype) end

-- Both keep their digits near 0.
local function expm1(a)
  local half = tanh(a / 2)
  return where(lt(abs(a), 1), 2 * half / (1 - half), exp(a) - 1)
end

local function log1p(a)
  local sum = 1 + a
  return where(eq(sum, 1), a, where(lt(abs(a), 1), log(sum) * a / (sum - 1), log(sum)))
end

-- Runtimes have the operator only for float32.
local function softplus(a) return a.dtype == "float32" and new("Softplus", { a }) or max(a, 0) + log1p(exp(-abs(a))) end

local function fmod(a, b) return is_real(a) and new("Mod", { a, b }, { fmod = 1 }) or a - b * (a / b) end

-- Whether a quotient that was rounded towards zero is one above the floor.
local function overshoots(rest, b) return both(negate(eq(rest, 0)), binary("Xor", lt(rest, 0), lt(b, 0))) end

local function clamp(a, low, high)
  if not (low.number and high.number) then return min(max(a, low), high) end
  if not is_real(a) then return where(gt(where(lt(a, low), low, a), high), high, where(lt(a, low), low, a)) end
  return new("Clip", { a, low, high })
end

local NORMAL_PEAK, GELU_LINEAR = 1 / math.sqrt(2 * math.pi), 2 * math.sqrt(2 / math.pi)
local SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

local function normal_cdf(a) return (1 + erf(a / math.sqrt(2))) * 0.5 end
local function gelu_cubic(a, times) return a * (GELU_LINEAR + GELU_LINEAR * 0.044715 * times * (a * a)) end
local function weigh(a, b) return where(eq(a, 0), 0, a * b) end

local function gate_slope(argument, slope)
  local gate = sigmoid(argument)
  return gate * (1 + slope * (1 - gate))
end

-- These keep integers as they are.
local any = {
  add = of_two "Add", sub = of_two "Sub", mul = of_two "Mul", pow = of_two "Pow", maximum = max, minimum = min,
  neg = unary "Neg", abs = abs, sign = sign, trunc = trunc, fmod = fmod, clamp = clamp, hardtanh_between = clamp,
  eq = eq, lt = lt, le = le, gt = gt, ge = ge,
}

for name, op in pairs { floor = "Floor", ceil = "Ceil", round = "Round" } do
  any[name] = function(a) return is_real(a) and new(op, { a }) or a end
end

function any.ne(a, b) return negate(eq(a, b)) end
function any.square(a) return a * a end
function any.relu(a) return is_real(a) and new("Relu", { a }) or where(lt(a, 0), 0, a) end
function any.add_scaled(a, b, c) return a + c * b end
function any.addcmul(a, b, c, d) return a + d * b * c end
function any.scaled_product(a, b, c) return a * c * b end
function any.trunc_divide(a, b) return trunc(a / b) end
function any.heaviside(a, b) return where(eq(a, 0), b, cast(gt(a, 0), a.dtype)) end
function any.scatter_reduce_wins(a, b) return either(eq(a, b), negate(eq(a, a))) end

function any.remainder(a, b)
  local rest = fmod(a, b)
  return where(overshoots(rest, b), rest + b, rest)
end

function any.floor_divide(a, b)
  local rest = fmod(a, b)
  local quotient = (a - rest) / b - cast(overshoots(rest, b), a.dtype)
  return is_real(a) and where(eq(b, 0), a / b, new("Round", { quotient })) or quotient
end

-- These make them real.
local real = {
  div = of_two "Div", pow_small = of_two "Pow", expm1 = expm1, log1p = log1p, ndtr = normal_cdf, weigh = weigh,
  isnan = isnan, isinf = isinf, hardsigmoid = unary("HardSigmoid", { alpha = 1 / 6, beta = 0.5 }),
}

for op in ([[Reciprocal Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Tanh Sigmoid Mish
  Selu HardSwish]]):gmatch "%S+" do
  real[op:lower()] = unary(op)
end

function real.isfinite(a) return lt(abs(a), math.huge) end
function real.pow_cube(a) return a * a * a end
function real.rsqrt(a) return new("Reciprocal", { sqrt(a) }) end
function real.exp2(a) return 2 ^ a end
function real.log2(a) return log(a) / math.log(2) end
function real.log10(a) return log(a) / math.log(10) end
function real.erfc(a) return 1 - erf(a) end
function real.sinc(a) return where(eq(a, 0), 1, real.sin(math.pi * a) / (math.pi * a)) end
function real.logit_unbounded(a) return log(a / (1 - a)) end
function real.entr(a) return where(lt(a, 0), -math.huge, where(eq(a, 0), 0, -a * log(a))) end
function real.scaled_triple(a, b, c, d) return a * d * b * c end
function real.addcdiv(a, b, c, d) return a + d * b / c end
function real.lerp(a, b, c) return where(lt(c, 0.5), a + c * (b - a), b - (b - a) * (1 - c)) end
function real.divide_or_zero(a, b) return where(eq(b, 0), 0, a / b) end
function real.xlogy(a, b) return where(both(eq(a, 0), eq(b, b)), 0, a * log(b)) end
function real.xlog1py(a, b) return where(both(eq(a, 0), eq(b, b)), 0, a * log1p(b)) end
function real.logaddexp(a, b) return where(eq(a, b), a + math.log(2), max(a, b) + softplus(-abs(a - b))) end
function real.logaddexp2(a, b) return real.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2) end
function real.nan_to_num_with(a, b, c, d) return where(isnan(a), b, where(isinf(a), where(gt(a, 0), c, d), a)) end

function real.hypot(a, b)
  local large, small = max(abs(a), abs(b)), min(abs(a), abs(b))
  local ratio = small / large
  return where(either(eq(large, 0), isinf(large)), large, large * sqrt(1 + ratio * ratio))
end

-- A reciprocal shows the sign of a zero.
local function is_negative(a) return either(lt(a, 0), lt(1 / a, 0)) end

function real.atan2(a, b)
  local size = where(eq(a, 0), abs(a), real.atan(where(both(isinf(a), isinf(b)), 1, abs(a / b))))
  return where(is_negative(b), math.pi - size, size) * where(is_negative(a), constant(-1, a), 1)
end

function real.logsigmoid(a) return -softplus(-a) end
function real.silu(a) return a * sigmoid(a) end
function real.glu_gated(a, b) return a * sigmoid(b) end
function real.softplus(a, b, c) return where(gt(a * b, c), a, softplus(a * b) / b) end
function real.leaky_relu(a, b) return new("LeakyRelu", { a }, { alpha = b.number + 0.0 }) end
function real.softshrink_by(a, b) return a - min(max(a, -b), b) end
function real.threshold(a, b, c) return where(le(a, b), c, a) end
function real.gelu(a) return nodes.opset >= 20 and new("Gelu", { a }) or a * normal_cdf(a) end

function real.gelu_tanh(a)
  return nodes.opset >= 20 and new("Gelu", { a }, { approximate = "tanh" }) or a * sigmoid(gelu_cubic(a, 1))
end

function real.elu_with_rate(a, b, c)
  if c.number == 1 then return new("Elu", { a }, { alpha = b.number + 0.0 }) end
  return where(gt(a, 0), a, b * expm1(a * c))
end

function real.relu_grad(a, b) return where(le(b, 0), 0, a) end
function real.leaky_relu_grad(a, b, c) return where(gt(b, 0), a, a * c) end
function real.prelu_slope_grad(a, b, c) return where(gt(c, 0), 0, a * b) end
function real.tanh_grad(a, b) return a * (1 - b * b) end
function real.sigmoid_grad(a, b) return a * b * (1 - b) end
function real.logsigmoid_grad(a, b) return a * sigmoid(-b) end
function real.softplus_grad(a, b, c, d) return where(gt(b * c, d), a, a * sigmoid(b * c)) end
function real.glu_gate_grad(a, b, c) return a * b * sigmoid(c) * sigmoid(-c) end
function real.silu_grad(a, b) return a * gate_slope(b, b) end
function real.gelu_grad(a, b) return a * (normal_cdf(b) + b * NORMAL_PEAK * exp(b * b * -0.5)) end
function real.gelu_tanh_grad(a, b) return a * gate_slope(gelu_cubic(b, 1), gelu_cubic(b, 3)) end
function real.elu_grad(a, b, c, d) return where(gt(b, 0), a, a * c * exp(b * d)) end
function real.selu_grad(a, b) return SELU_SCALE * where(gt(b, 0), a, a * SELU_ALPHA * exp(b)) end
function real.hardtanh_grad(a, b, c, d) return where(either(le(b, c), ge(b, d)), 0, a) end
function real.hardsigmoid_grad(a, b) return where(ge(abs(b), 3), 0, a / 6) end
function real.hardswish_grad(a, b) return a * where(le(b, -3), 0, where(ge(b, 3), 1, b / 3 + 0.5)) end
function real.shrink_grad(a, b, c) return where(le(abs(b), c), 0, a) end
function real.clamp_grad(a, b, c, d) return where(both(ge(b, c), le(b, d)), a, 0) end
function real.maximum_grad(a, b, c) return where(lt(b, c), 0, where(eq(b, c), a * 0.5, a)) end
function real.abs_grad(a, b) return a * sign(b) end
function real.logit_grad(a, b) return a / (b * (1 - b)) end
function real.logaddexp_grad(a, b, c, d) return a * where(both(eq(b, c), isinf(b)), d, sigmoid(b - c)) end
function real.log_total_grad(a, b) return where(eq(a, 0), 0, -a * exp(b)) end
function real.dropout_masked(a, b, c) return a * b * c end

function real.mish_grad(a, b)
  local gate = tanh(softplus(b))
  return a * (gate + b * sigmoid(b) * (1 - gate * gate))
end

function real.mse_terms(a, b) return any.square(a - b) end
function real.mse_grad(a, b, c, d) return a * d * (b - c) end
function real.huber_terms(a, b, c)
  return where(lt(abs(a - b), c), 0.5 * any.square(a - b), (abs(a - b) - 0.5 * c) * c)
end
function real.huber_grad(a, b, c, d) return a * where(lt(abs(b - c), d), b - c, sign(b - c) * d) end
function real.smooth_l1_terms(a, b, c)
  return where(lt(abs(a - b), c), 0.5 * any.square(a - b) / c, abs(a - b) - 0.5 * c)
end
function real.smooth_l1_grad(a, b, c, d) return a * where(lt(abs(b - c), d), (b - c) / d, sign(b - c)) end
function real.logistic_terms(a, b, c) return weigh(1 - b, softplus(a)) + weigh(c, softplus(-a)) end
function real.logistic_grad(a, b, c, d) return a * ((1 - c) * sigmoid(b) - d * sigmoid(-b)) end
function real.standard_score(a, b, c, d) return (a - b - c) * d end
function real.deviation_line(a, b, c, d) return (a - b) * c + d end
function real.inverse_deviation(a, b, c, d) return 1 / sqrt(max(any.square(a * c) - b * b, 0) + d) end

local SIZES = { bool = 0, uint8 = 1, int8 = 1, int16 = 2, int32 = 4, int64 = 8, float16 = 2, bfloat16 = 2, float32 = 4,
  float64 = 8 }

local NUMBER_DTYPES = { float = "float32", integer = "int64" }

local function category(dtype) return dtype == "bool" and 0 or nodes.is_floating(dtype) and 2 or 1 end

-- As neap_result_dtype.
local function promoted(operands)
  local by_rank = { "bool", "bool", "bool" }
  for _, x in ipairs(operands) do
    local rank = not nodes.is_value(x) and 3 or #x.shape == 0 and 2 or 1
    local a, b = by_rank[rank], rank < 3 and x.dtype or NUMBER_DTYPES[math.type(x)] or "bool"
    if category(a) ~= category(b) then
      by_rank[rank] = category(a) > category(b) and a or b
    elseif a ~= b then
      by_rank[rank] = SIZES[a] > SIZES[b] and a or SIZES[b] > SIZES[a] and b or category(a) == 2 and "float32"
        or "int16"
    end
  end
  local dtype = by_rank[1]
  for rank = 2, 3 do dtype = category(by_rank[rank]) > category(dtype) and by_rank[rank] or dtype end
  return dtype
end

local COMPARES = { eq = true, ne = true, lt = true, le = true, gt = true, ge = true }

local function computed(operands, makes_real, compares)
  local common = promoted(operands)
  local dtype = common == "float64" and common or (makes_real or nodes.is_floating(common)) and "float32" or "int64"
  for i, x in ipairs(operands) do
    if not nodes.is_value(x) then x = nodes.scalar(x, compares and nodes.is_floating(common) and common or dtype) end
    operands[i] = cast(x, dtype)
  end
  return table.unpack(operands)
end

local ops = {}

for formulas, makes_real in pairs { [any] = false, [real] = true } do
  for name, formula in pairs(formulas) do
    ops[name] = function(...) return formula(computed({ ... }, makes_real, COMPARES[name])) end
  end
end

local function truth(x) return nodes.is_value(x) and cast(x, "bool") or nodes.scalar(x and x ~= 0, "bool") end

function ops.where(mask, a, b) return where(truth(mask), computed { a, b }) end
function ops.logical_not(a) return negate(truth(a)) end

for name, op in pairs { ["and"] = "And", ["or"] = "Or", xor = "Xor" } do
  ops["logical_" .. name] = function(a, b) return binary(op, truth(a), truth(b)) end
  ops["bitwise_" .. name] = function(a, b)
    if promoted { a, b } == "bool" then return binary(op, truth(a), truth(b)) end
    return binary("Bitwise" .. op, computed { a, b })
  end
end

return ops
