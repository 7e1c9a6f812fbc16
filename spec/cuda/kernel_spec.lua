-- neap.cuda.kernel: scripts' own CUDA source.
local neap = require "neap"
local check = require "spec.support.check"
local simulator = require "spec.support.simulator"
local internal = require("neap.core").internal

local kernel, device = neap.cuda.kernel, check.devices[2]

local PRODUCT = [[
extern "C" __global__ void __launch_bounds__(256) product(const T *__restrict__ a, const T *b, T scale, T *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = scale * a[i] * b[i];
}]]

local function product_with(options)
  options.name, options.source = "product", PRODUCT
  return kernel(options)
end

local product
product = product_with {
  backward = function(grad, a, b, scale) return product(grad, b, scale), product(a, grad, scale) end,
}

describe("a script's kernel", function()
  it("refuses a bad definition, and tensors on the CPU", function()
    check.raises(function() kernel { name = "two\nlines", source = "" } end, "name must be a kernel's name")
    check.raises(function() kernel { name = "f" } end, "'source' is missing")
    check.raises(function() product_with { block = 2048 } end, "block must be", "{1024, 1024, 64}")
    check.raises(function() product_with { grid = { 1, 65536 } } end, "grid must be")
    check.raises(function() product_with { shared_memory = -1 } end, "shared_memory must be")
    local x = neap.ones(2)
    check.raises(function() product(x, x, 1) end, "product: argument 1 is on cpu")
    check.raises(function() product_with { block = { 64, 64 } } (x) end, "at most 1024 threads, not 4096")
    check.raises(function() product_with { grid = function() return 1 << 31 end } (x) end, "grid must be")
    check.raises(function() product_with { outputs = function() return { 2 } end } (x) end, "output 1 must be")
    check.raises(function() product_with { outputs = function() end } (x) end, "needs an output")
    check.raises(function() product(1) end, "needs a tensor argument")
  end)
end)

if not device then return end

local function random(...) return neap.randn(...):to(device) end
local function same(expected, actual) check.values(expected:tolist(), actual, 1e-5) end

describe("a script's kernel on a GPU", function()
  it("takes any layout, and its dtype as T", function()
    local a, b = random(30, 20), random(20, 1)
    same(a:t() * b * 3, product(a:t(), b:expand(20, 30), 3))
    same(a[2][3] * a[1][1], product(a[2][3], a[1][1], true))
    check.shape({ 0, 2 }, product(random(0, 2), random(0, 2), 1))
    for _, dtype in ipairs { "float16", "bfloat16", "int64" } do
      local x = neap.arange(1, 4, { device = device, dtype = dtype })
      check.values({ 2, 8, 18 }, product(x, x, 2))
      assert.equal(dtype, product(x, x, 2).dtype)
    end
  end)

  it("checks a call against the kernel's parameters", function()
    local x = random(3)
    check.raises(function() product(x, x) end, "has 5 parameters, but there are 2 arguments and then 1 outputs")
    check.raises(function() product(x, x:half(), 1) end, "parameter 2 is a pointer to float32, but gets a tensor of f")
    check.raises(function() product(x, 1, 1) end, "parameter 2 is a pointer to float32, but gets a number")
    check.raises(function() product(x, x, x) end, "parameter 3 is float32, but gets a tensor")
    check.raises(function() product(x, nil, 1) end, "gets nil")
    check.raises(function() product(x, x, "1") end, "argument 3 is a string")
    check.raises(function() product(x, x, 1, x) end, "parameter 4 gets an input, so it must point to const")
    check.raises(function() product(x, x:cpu(), 1) end, "argument 2 is on cpu")
    check.raises(function() product(x, x:to "complex64", 1) end, "complex")
    check.raises(function() product(x:long(), x:long(), 0.5) end, "parameter 3 is int64, which cannot hold 0.5")
    check.raises(function() product_with { shared_memory = 1 << 20 } (x, x, 1) end, "shared_memory is 1048576 bytes")
  end)

  it("shows the compiler's log, with the source's own lines", function()
    local broken = kernel { name = "f", source = "\239\187\191__global__ void f(T *y) {\r\n\r\n  y[0] = unknown;\r\n}",
      outputs = function() return { shape = { 1 } } end }
    local message = check.raises(function() broken() end, "f: NVRTC could not compile the source", "unknown")
    assert.truthy(message:find "\nf[:(]3[:)]", message)
  end)

  it("has several outputs, shared memory, and grids and blocks of several dimensions", function()
    local totals = kernel {
      name = "totals<T, 2>",
      source = [[
        template <class Value, int power>
        __global__ void totals(const Value *x, short columns, bool *, double *rows, float *all) {
          extern __shared__ double parts[];
          int row = blockIdx.y * blockDim.y + threadIdx.y, own = threadIdx.y * columns;
          parts[own + threadIdx.x] = pow((double)x[row * columns + threadIdx.x], (double)power);
          __syncthreads();
          if (threadIdx.x > 0) return;
          for (int i = 0; i < columns; i++) rows[row] += parts[own + i];
          atomicAdd(all, (float)rows[row]);
        }]],
      outputs = function(x)
        return { shape = { 0 }, dtype = "bool" }, { shape = { #x }, dtype = "float64" }, { shape = {} }
      end,
      grid = function(x) return { 1, #x // 3 } end,
      block = function(x) return { x:size(2), 3 } end,
      shared_memory = 60000,
      init_value = 0,
    }
    local x = random(6, 101)
    local compiled = neap.compile(function() return totals(x, 101) end)
    for turn = 1, 4 do
      local _, rows, all = (turn == 1 and totals or compiled)(x, 101)
      same(x:square():sum(2), rows)
      same(x:square():sum(), all)
    end
    check.raises(function() totals(x, 40000) end, "parameter 2 is int16, which cannot hold 40000")
  end)

  it("fills its outputs with any integer, exactly", function()
    local x = neap.ones(1, { dtype = "int64", device = device })
    for _, value in ipairs { math.maxinteger, (1 << 53) + 1 } do
      assert.equal(value, product_with { init_value = value, grid = 0 } (x, x, 1):item())
    end
  end)

  it("follows sources, numbers, grids and shapes that change between compiled calls", function()
    local blocks, scale, chosen
    local options = { name = "product", init_value = 7, block = 2, grid = function() return blocks end }
    local kernels = {}
    for i, source in ipairs { PRODUCT, (PRODUCT:gsub("%* b%[i%]", "+ b[i]")) } do
      options.source = source
      kernels[i] = kernel(options)
    end
    internal.queue_always(true)
    finally(function() internal.queue_always(false) end)
    local step = neap.compile(function(x) return chosen(x, x, scale) end)
    for _, case in ipairs { { 1, 2, 1, 6 }, { 2, 2, 1, 6 }, { 2, 0.5, 1, 6 }, { 2, 0.5, 3, 6 }, { 2, 0.5, 3, 8 } } do
      chosen, scale, blocks = kernels[case[1]], case[2], case[3]
      for _ = 1, 4 do
        local x = random(case[4])
        same(chosen(x, x, scale), step(x))
      end
    end
    assert.is_true(step:stats().replays >= 5, step:report())
  end)

  it("has derivatives of every order, in both modes and under vmap", function()
    local func, x = neap.func, random(3)
    local function cube(v) return product(product(v, v, 1), v, 2) end
    local function total(v) return cube(v):sum() end
    same(6 * x * x, func.grad(total)(x))
    same((12 * x):diag(), func.jacrev(func.grad(total))(x))
    same((12 * x):diag(), func.jacfwd(func.grad(total))(x))
    local batch = random(3, 4)
    same(6 * batch:t():square(), func.vmap(func.grad(total), 2)(batch))
    batch:requires_grad_()
    func.vmap(function(v) return product(x, v, 1) end, 2)(batch):sum():backward()
    same(x:unsqueeze(2):expand(3, 4), batch.grad)
    local ruled = product_with { jvp = function(da, db, _, a, b, scale) return (da * b + a * db) * scale end }
    same(6 * x, (select(2, func.jvp(function(v) return ruled(v, v, 3) end, { x }, { neap.ones_like(x) }))))
  end)

  it("drops no gradient in silence", function()
    local x, bare = random(3):requires_grad_(), product_with {}
    check.raises(function() bare(x, x, 1):sum():backward() end, "give it a `backward`")
    local once = product_with { backward = function(grad, a, b, s) return bare(grad, b, s), bare(grad, a, s) end }
    local first = neap.autograd.grad(once(x, x, 1):sum(), { x }, { create_graph = true })[1]
    same(2 * x, first)
    check.raises(function() first:sum():backward() end, "give it a `backward`")
    check.raises(function() neap.func.jvp(function(v) return once(v, v, 1) end, { x }, { x }) end, "give it a `jvp`")
    local short = product_with { backward = function(grad) return grad end }
    check.raises(function() short(x, x, 1):sum():backward() end, "no gradient for argument 2")
  end)

  it("keeps only the tensors that its backward names", function()
    local x = random(3):requires_grad_()
    product(x, x, 1):mul_(2):sum():backward()
    same(4 * x, x.grad)
    local reads_output = product_with { backward = function(grad, a, b, _, y) return grad * y / a, grad * y / b end }
    check.raises(function() reads_output(x, x, 1):mul_(2):sum():backward() end, "modified")
  end)

  it("is seen by anomaly mode and the profiler, and left alone by autocast", function()
    local x = random(3)
    assert.equal("float32", neap.autocast("bfloat16", product, x, x, 1).dtype)
    assert.matches("cuda.kernel", tostring(neap.profile({ print = false }, product, x, x, 1)), 1, true)
    local zero, _ <close> = x * 0, neap.autograd.detect_anomaly()
    check.raises(function() product(zero, zero, math.huge) end, "product: anomaly: the result holds NaN")
  end)

  it("replays with its gradient, as one graph", function()
    internal.queue_always(true)
    finally(function() internal.queue_always(false) end)
    local w = random(300):requires_grad_()
    local step = neap.compile(function(x)
      w.grad = nil
      product(w:sin(), x, 2):sum():backward()
    end)
    local launches
    for _ = 1, 8 do
      local x = random(300)
      launches = step:stats().launches
      step(x)
      same(2 * x * w:cos(), w.grad)
    end
    assert.is_true(step:stats().replays >= 3, step:report())
    assert.equal(1, step:stats().launches - launches, step:report())
  end)

  it("may be collected while its launch waits, and leaves nothing behind", function()
    internal.queue_always(true)
    finally(function() internal.queue_always(false) end)
    local x = random(3)
    local before = check.alive()
    same(x * x, neap.compile(function()
      local y = product_with {} (x, x, 1)
      collectgarbage()
      return y
    end)())
    assert.equal(before, check.alive())
  end)

  if simulator.is_built then
    it("never waits for the GPU, forward or backward", function()
      local setup = ([[local product
        product = neap.cuda.kernel { name = "product", source = %q,
          backward = function(grad, a, b, s) return product(grad, b, s), product(a, grad, s) end }
        local a, b = random(5), random(5)
        local grad = a:detach()]]):format(PRODUCT)
      assert.equal(1, simulator.count_launches(setup, "product(a, b, 2)", 3))
      assert.is_true(simulator.count_launches(setup, "product(a, b, 2):backward(grad)", 3) >= 3)
    end)
  end
end)
