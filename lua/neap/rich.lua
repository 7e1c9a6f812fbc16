-- Richer forms of the strings that drawings and reports are, for a front end such as a notebook.
local sources = require "neap.memory.sources"

local rich = {}

local MAX_OFFERS, MAX_BYTES = 64, 64 << 20

---Strings by MIME type: image/svg+xml, text/html, or image/png as raw bytes.
---@alias neap.Bundle table<string, string>

---@type { text: string, bundle: neap.Bundle, bytes: integer }[] oldest first
local offers = {}
local held_bytes, is_heard = 0, false

---A front end that can redraw in place sets this, and then shows the progress bars.
---@type fun(bar: neap.Progress, line: string, share: number, is_over: boolean)?
rich.draw_bar = nil

---Forgets every offer.
function rich.clear() offers, held_bytes = {}, 0 end

---From now on, offers are made and kept. `false` ends that.
---@param on? boolean
function rich.listen(on)
  is_heard = on ~= false
  if is_heard then sources.keep() else rich.clear() end
end

---Whether a bundle is worth making.
---@return boolean
function rich.is_heard() return is_heard end

---Keeps a bundle for a text. The oldest offers make room.
---@param text string
---@param bundle neap.Bundle
---@return string text
function rich.offer(text, bundle)
  if not is_heard then return text end
  local bytes = #text
  for _, data in pairs(bundle) do bytes = bytes + #data end
  if bytes > MAX_BYTES then return text end
  offers[#offers + 1], held_bytes = { text = text, bundle = bundle, bytes = bytes }, held_bytes + bytes
  while #offers > MAX_OFFERS or held_bytes > MAX_BYTES do held_bytes = held_bytes - table.remove(offers, 1).bytes end
  return text
end

---The bundle that was offered for a value. Drawings can differ and have equal texts, so the very string counts first,
---and then the latest that is equal.
---@param text any
---@return neap.Bundle?
function rich.find(text)
  if type(text) ~= "string" then return nil end
  local address, equal = ("%p"):format(text), nil
  for i = #offers, 1, -1 do
    local offer = offers[i]
    if ("%p"):format(offer.text) == address then return offer.bundle end
    equal = equal or offer.text == text and offer.bundle or nil
  end
  return equal
end

return rich
