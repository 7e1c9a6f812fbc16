-- What the language models' commands share: learning from a text, and printing what the model writes.
local neap = require "neap"
local program = require "lib.program"
local nn, optim = neap.nn, neap.optim

local writer = {}

local MAX_TEXT_MIB, TEST_PASSAGES = 64, 16

local function read_tokens(model, tokenizer, options)
  if options.context > model.context then
    program.fail("--context %d is past the model's limit of %d", options.context, model.context)
  end
  local ids = tokenizer:encode(program.read_text(options.train, MAX_TEXT_MIB))
  local shortest = 10 * (options.context + 1)
  if #ids < shortest then
    program.fail("%s has %d tokens, and --context %d needs at least %d", options.train, #ids, options.context, shortest)
  end
  local all = neap.tensor(ids, { device = options.device })
  return all[{ { 1, #all - #all // 10 } }], all[{ { -(#all // 10), -1 } }]
end

local function measure_loss(model, passages, batch_size)
  local _ <close> = neap.no_grad()
  model:eval()
  local total = 0
  for _, batch in ipairs(passages:split(batch_size)) do total = total + #batch * model:loss(batch):item() end
  return total / #passages
end

---Trains the parameters that require a gradient on the text of --train, whose last tenth is held out.
---@param model any
---@param tokenizer examples.Tokenizer
---@param options table<string, any>
---@param get_state fun(): table what --save writes
function writer.fine_tune(model, tokenizer, options, get_state)
  local device, parameters = options.device, {}
  for _, parameter in ipairs(model:parameters()) do
    if parameter.requires_grad then parameters[#parameters + 1] = parameter end
  end
  -- Each passage has one more token than the context, as the last one's target. It opens as a document does, since a
  -- model that expects a first token predicts badly without it.
  local function passages_at(source, starts)
    local passages = source[starts:unsqueeze(2) + neap.arange(options.context + 1, { device = device })]
    for i = 1, math.min(#tokenizer.start, options.context) do passages:select(2, i):fill_(tokenizer.start[i]) end
    return passages
  end

  local train, test = read_tokens(model, tokenizer, options)
  local test_starts = neap.arange(1, #test - options.context + 1, options.context, { device = device })
  local held_out = passages_at(test, test_starts[{ { 1, TEST_PASSAGES } }])
  local optimizer = optim.AdamW(parameters, { lr = options.lr })
  local schedule = optim.lr_scheduler.LinearLR(optimizer, 1, 0, options.steps)
  local train_step = neap.compile(function()
    local starts = neap.randint(1, #train - options.context + 1, { options.batch_size }, { device = device })
    optimizer:zero_grad()
    model:loss(passages_at(train, starts)):backward()
    nn.utils.clip_grad_norm_(parameters, 1)
    optimizer:step()
  end)
  print(("training on %d tokens, on %s"):format(#train, device))
  local before = measure_loss(model, held_out, options.batch_size)
  local after = before
  for step = 1, options.steps do
    model:train()
    train_step()
    schedule:step()
    if program.is_due(step, options.steps, 5) then
      after = measure_loss(model, held_out, options.batch_size)
      program.check_finite(after)
      program.report("step %d/%d: loss %.3f on held-out text", step, options.steps, after)
    end
  end
  if options.save then program.try(neap.save, get_state(), options.save) end
  program.conclude("held-out loss", before, after, 0.99)
end

---Ends the program unless --tokens more tokens fit after the prompt.
---@param model any
---@param prompt integer[]
---@param options table<string, any>
function writer.check_room(model, prompt, options)
  if #prompt == 0 then program.fail "the model has no token for any byte of the prompt" end
  if options.tokens > model.context - #prompt then
    program.fail("the prompt's %d tokens and --tokens %d are past the model's limit of %d", #prompt, options.tokens,
      model.context)
  end
end

---Cuts off the first bytes of a character whose others are yet to come.
---@param bytes string
---@return string whole
---@return string rest
function writer.split_unfinished(bytes)
  local start = bytes:find "[\xC2-\xF4]$" or bytes:find "[\xE0-\xF4][\x80-\xBF]$"
    or bytes:find "[\xF0-\xF4][\x80-\xBF][\x80-\xBF]$" or #bytes + 1
  return bytes:sub(1, start - 1), bytes:sub(start)
end

---Prints what follows a prompt, as it comes, up to an end token.
---@param model any
---@param tokenizer examples.Tokenizer
---@param prompt integer[]
---@param is_end table<integer, boolean>
---@param options table<string, any>
function writer.continue(model, tokenizer, prompt, is_end, options)
  local waiting = ""
  for id in model:generate(prompt, options.tokens, options.temperature, options.top_k) do
    if is_end[id] then break end
    local whole, rest = writer.split_unfinished(waiting .. tokenizer:decode { id })
    io.stdout:write(program.printable(whole)):flush()
    waiting = rest
  end
  print(program.printable(waiting))
end

return writer
