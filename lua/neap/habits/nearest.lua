-- What to say about a name that a namespace lacks.

-- PyTorch's names that neap spells another way.
local SPELLINGS = {
  as_tensor = "neap.tensor", from_numpy = "neap.load, of a .npy file", Tensor = "neap.tensor",
  FloatTensor = "neap.tensor", LongTensor = "neap.tensor(data, 'int64')", inference_mode = "neap.no_grad",
  distributed = "neap.dist", device = "a string, such as 'cuda'", numpy = ":tolist(), or neap.save to a .npy file",
  type = ":to(dtype)", unsqueeze_ = "x = x:unsqueeze(dim)", squeeze_ = "x = x:squeeze(dim)", t_ = "x = x:t()",
  detach_ = "x = x:detach()",
}

-- Insertions, deletions, changes and swaps of neighbours each count one.
local function edit_distance(a, b)
  local earlier, previous = {}, {}
  for j = 0, #b do previous[j] = j end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      row[j] = math.min(previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], earlier[j - 2] + 1)
      end
    end
    earlier, previous = previous, row
  end
  return previous[#b]
end

---@param name string
---@param prefix string how scripts write the namespace, such as "nn." or "x:"
---@param namespaces table<string, table> by prefix
---@return string
return function(name, prefix, namespaces)
  if SPELLINGS[name] then return ("neap has no %s%s; write %s"):format(prefix, name, SPELLINGS[name]) end
  local best, least = nil, math.min(2, #name // 3) + 1
  local function consider(candidate, distance)
    if distance < least or distance == least and best and candidate < best then best, least = candidate, distance end
  end
  for key in next, namespaces[prefix] do
    if type(key) == "string" and math.abs(#key - #name) <= least then
      consider(prefix .. key, edit_distance(name:lower(), key:lower()))
    end
  end
  for other, members in next, namespaces do
    if rawget(members, name) ~= nil then consider(other .. name, 0.5) end
  end
  if best then return ("neap has no %s%s; did you mean %s?"):format(prefix, name, best) end
  return ("neap has no %s%s, nor anything spelt like it; docs/from-pytorch.md lists what is missing")
    :format(prefix, name)
end
