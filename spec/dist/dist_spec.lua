-- neap.dist, as real processes under mpirun. The programs in spec/dist/ hold most of the checks.
local neap = require "neap"
local check = require "spec.support.check"
local command = require "spec.support.command"
local ranks = require "spec.support.ranks"

local with_mpi = ranks.has_mpi and describe or pending
local on_simulator = ranks.has_mpi and ranks.simulates_nccl and describe or pending

local function program(name, count, route)
  return function() ranks.describe_program(it, assert, "spec/dist/" .. name .. ".lua", count, route) end
end

local function run_code(count, code, environment)
  return ranks.run(count, { "-e", "local dist = neap.dist; " .. code }, environment)
end

local function assert_has(text, part) assert.is_truthy(text:find(part, 1, true), text) end

local folder

setup(function()
  folder = os.tmpname()
  assert(os.remove(folder) and os.execute("mkdir " .. command.quote(folder)))
end)

teardown(function() os.execute("rm -r " .. command.quote(folder)) end)

describe("collectives without a launcher", program("collectives", nil, "cpu"))
with_mpi("collectives on 3 ranks", program("collectives", 3, "cpu"))
on_simulator("collectives over NCCL on 2 ranks", program("collectives", 2, "nccl"))

describe("data-parallel passes without a launcher", program("parallel", nil, "cpu"))
with_mpi("data-parallel passes on 4 ranks", program("parallel", 4, "cpu"))
on_simulator("data-parallel passes over NCCL on 2 ranks", program("parallel", 2, "nccl"))

with_mpi("a stream on 2 ranks", function()
  it("is shared out, and must be told whether to be", function()
    local result = run_code(2, [[
      dist.init()
      local stream = neap.data.IterableDataset(function(shard) coroutine.yield(1 << shard) end, 5)
      local ok, problem = pcall(function() return neap.data.DataLoader(stream):iter() end)
      assert(not ok and problem:find "needs num_replicas")
      local sum = neap.zeros(1)
      for x in neap.data.DataLoader(stream, { num_replicas = dist.world_size(), num_workers = 2 }):iter() do
        sum:add_(x)
      end
      print(dist.all_reduce(sum):long():item())]])
    assert.equal("62\n62\n", result.output, result.errors)
  end)
end)

on_simulator("ranks that share a GPU", function()
  local SUM = "print(dist.all_reduce(neap.tensor({ 20 + dist.rank() }):to 'cuda:0'):item())"

  it("are told why NCCL refuses them", function()
    local result = run_code(2, SUM, "TMPDIR=" .. command.quote(folder))
    assert.not_equal(0, result.status)
    assert_has(result.errors, "Each rank needs a GPU of its own")
  end)

  it("can go through the host", function()
    local result = run_code(2, "dist.init { backend = 'mpi' }; " .. SUM)
    assert.equal("41\n41\n", result.output, result.errors)
  end)
end)

with_mpi("training with a gradient penalty, in flat memory", function()
  local function train(count, kind, steps, name, resumed)
    local path = ("%s/%s.safetensors"):format(folder, name)
    local result = ranks.run(count, { "spec/dist/training.lua", kind, tostring(steps), path, resumed })
    assert.equal(0, result.status, result.errors)
    assert.equal("", result.errors)
    return neap.load(path), path
  end

  local alone

  local function check_same_as_alone(saved)
    alone = alone or train(nil, "plain", 12, "alone")
    for name, weight in pairs(alone.critic) do check.values(weight:tolist(), saved.critic[name], 1e-11) end
    for i, state in ipairs(alone.optimizer.state) do
      assert.equal(12, saved.optimizer.state[i].step)
      check.values(state.exp_avg:tolist(), saved.optimizer.state[i].exp_avg, 1e-11)
    end
  end

  it("reaches the same weights on 1, 2 and 4 ranks", function()
    check_same_as_alone((train(1, "sharded", 12, "one")))
    check_same_as_alone((train(2, "plain", 12, "two")))
    check_same_as_alone((train(4, "sharded", 12, "four")))
  end)

  it("resumes in mid-epoch on another number of ranks", function()
    local _, path = train(2, "sharded", 3, "early")
    _, path = train(4, "sharded", 7, "later", path)
    check_same_as_alone((train(nil, "plain", 12, "resumed", path)))
  end)
end)

with_mpi("a job", function()
  -- The other rank would wait for ten minutes, and the launch has five.
  local function check_ends(code, ...)
    local result = run_code(2, "if dist.rank() == 1 then " .. code .. " end; dist.barrier()")
    assert.is_true(result.status ~= 0 and result.status ~= 124, result.errors)
    for _, part in ipairs { ... } do assert_has(result.errors, part) end
  end

  it("ends with the error of a rank that raises", function()
    check_ends("error 'the disk is full'", "(command line):1: the disk is full", "rank 1 of 2 failed")
  end)

  it("ends when a rank dies", function() check_ends("os.execute 'kill -KILL $PPID'", "rank 1", "signal 9") end)

  it("ends when a rank finishes early", function()
    check_ends("return", "rank 0 is at barrier ((command line):1), and rank 1 is at the end of its script")
  end)

  it("shows one progress bar, where mpirun has a terminal", function()
    local code = "neap.dist.init(); for _ in neap.progress(3, 'rank ' .. neap.dist.rank()) do end"
    local launch = ("%s %s -e %s"):format(ranks.launcher(2), command.quote(command.binary), command.quote(code))
    local terminal <close> = assert(io.popen(("TERM=xterm script -qec %s /dev/null </dev/null"):format(
      command.quote(launch))))
    local shown = terminal:read "a"
    assert_has(shown, "rank 0 100% [###")
    assert.is_nil(shown:find "rank 1")
  end)

  it("leaves MPI to a host that initialised it", function()
    local host <close> = assert(io.popen(("%s %s 2>&1"):format(ranks.launcher(2), command.quote(ranks.host))))
    local output = host:read "a"
    for part, count in pairs {
      ["sum 42"] = 4, ["a script failed"] = 2, ["withholds files"] = 2, ["counts 2"] = 2, ["has finalised"] = 2,
      ["child of fork"] = 2,
    } do
      assert.equal(count, select(2, output:gsub(part, "")), output)
    end
  end)

  it("times out, and fails even if the script catches that", function()
    local result = run_code(2, [[dist.init { timeout = 0.2 }
      if dist.rank() == 1 then while true do os.execute "sleep 0.1" end end
      print(select(2, pcall(dist.barrier)), select(2, pcall(dist.barrier)))]])
    assert.is_true(result.status ~= 0 and result.status ~= 124, result.errors)
    assert_has(result.output, "timed out: rank 0 waited 0.2 s for the others at barrier")
    assert_has(result.output, "out of step for good")
  end)
end)

on_simulator("a job on GPUs", function()
  -- Rank 0 queues a transfer that is never matched. The simulated driver would wait two minutes for it, and abort.
  it("times out with gradients on their way, and frees memory meanwhile and afterwards", function()
    local result = run_code(2, [[dist.init { timeout = 20 }
      local model = nn.DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)):to(dist.device()),
        { bucket_cap_mb = 0 })
      local x = neap.ones(2, { device = dist.device(), requires_grad = true })
      for _ = 1, 2 do model(x):sum():backward() end
      x:register_hook(function()
        neap.empty(1 << 20, { device = x.device })
        neap.memory.collect()
        neap.memory.empty_cache()
      end)
      local loss = model(x):sum()
      dist.barrier()
      if dist.rank() == 1 then while true do os.execute "sleep 0.1" end end
      dist.init { timeout = 0.2 }
      loss:backward()]])
    assert.is_true(result.status ~= 0 and result.status ~= 124, result.errors)
    assert_has(result.errors, "timed out: rank 0 waited 0.2 s")
    assert_has(result.errors, "rank 0 of 2 failed")
  end)
end)

describe("a process", function()
  it("loads no MPI without a launcher", function()
    local result = run_code(nil, "dist.init(); dist.barrier(); io.write(io.open '/proc/self/maps':read 'a')")
    assert_has(result.output, "libc.so")
    assert.is_nil(result.output:find "libmpi")
  end)

  it("refuses to train alone under a launcher that it cannot use", function()
    assert_has(run_code(nil, "dist.init()", "SLURM_STEP_NUM_TASKS=4").errors, "srun --mpi=pmix")
  end)
end)

describe("DistributedSampler", function()
  local dataset = neap.data.TensorDataset(neap.arange(10))

  local function deal(count, options, epoch)
    local hands = {}
    for rank = 0, count - 1 do
      local sampler = neap.data.DistributedSampler(dataset, count, rank, options)
      sampler:set_epoch(epoch or 1)
      neap.manual_seed(rank)
      hands[rank + 1] = sampler:indices()
      assert.equal(sampler:size(), #hands[rank + 1])
    end
    return neap.stack(hands, 2):flatten():tolist()
  end

  it("deals one order to the ranks, and fills or drops the last round", function()
    assert.same({ 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 1, 2 }, deal(4, { shuffle = false }))
    assert.same({ 1, 2, 3, 4, 5, 6, 7, 8 }, deal(4, { shuffle = false, drop_last = true }))
    assert.same(deal(1, {}), deal(5, {}))
    assert.not_same(deal(1, {}), deal(1, {}, 2))
    assert.not_same(deal(1, {}), deal(1, { seed = 1 }))
    check.raises(function() neap.data.DistributedSampler(dataset, 2, 2) end, "no rank 2 among 2")
  end)

  it("lets a loader resume with another global batch, and skips no item", function()
    local function loader(count, batch_size)
      local sampler = neap.data.DistributedSampler(dataset, count, 0, false)
      return neap.data.DataLoader(dataset, { sampler = sampler, batch_size = batch_size })
    end
    local before, after = loader(2, 2), loader(3, 1)
    before:iter()()
    after:load_state_dict(before:state_dict())
    check.values({ 3 }, after:iter()())
  end)
end)
