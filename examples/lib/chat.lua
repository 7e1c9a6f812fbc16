-- Puts a message in the form that a chat model was trained on. A folder gives that form as a Jinja program, so only
-- the programs that are known here are followed.
local chat = {}

-- ChatML, as SmolLM spells it, less its white space.
local LOOP = "{%formessageinmessages%}"
local DEFAULT_SYSTEM = "{%ifloop.firstandmessages[0]['role']!='system'%}{{SYSTEM}}{%endif%}"
local TURNS = [[{{'<|im_start|>'+message['role']+'\n'+message['content']+'<|im_end|>'+'\n'}}{%endfor%}]]
  .. [[{%ifadd_generation_prompt%}{{'<|im_start|>assistant\n'}}{%endif%}]]

local function read_template(folder)
  local file <close> = io.open(folder:file "chat_template.jinja", "rb")
  if file then return (file:read "a" or ""):gsub("^\u{FEFF}", ""):gsub("\r\n", "\n"):gsub("\n$", "") end
  return folder:has "tokenizer_config.json" and folder:read_object "tokenizer_config.json".chat_template
end

-- White space counts only between tags and in quotes.
local function compact(template)
  return (template:gsub("%b{}", function(tag)
    return (tag:gsub("([^']*)('?[^']*'?)", function(code, quoted)
      return code:gsub("%s", "") .. quoted:gsub("\n", "\\n")
    end))
  end))
end

local function turn(role, text) return ("<|im_start|>%s\n"):format(role) .. text .. "<|im_end|>\n" end

---@param folder examples.Folder
---@param message string
---@param system? string instructions, in place of the template's own
---@return string prompt
function chat.format(folder, message, system)
  local template = read_template(folder)
  if not template then
    error(("'%s' has no chat template, in tokenizer_config.json or chat_template.jinja: use --prompt"):format(
      folder.path), 0)
  end
  local default
  local rest = compact(tostring(template):gsub("'<|im_start|>system\n([^'\\]*)<|im_end|>\n'", function(text)
    default = text
    return "SYSTEM"
  end, 1))
  if rest ~= LOOP .. (default and DEFAULT_SYSTEM or "") .. TURNS then
    error(("the chat template of '%s' is not SmolLM's, which alone is implemented: give --prompt the text with its "
      .. "special tokens"):format(folder.path), 0)
  end
  system = system or default
  return (system and turn("system", system) or "") .. turn("user", message) .. "<|im_start|>assistant\n"
end

return chat
