-- Images as text. In colour, a character is two pixels: a half block and its background. Otherwise it is their shade.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local make_grid = require "neap.grid"
local markup = require "neap.markup"
local rich = require "neap.rich"
local support = require "neap.plot.support"
local svg = require "neap.plot.svg"
local terminal = require "neap.terminal"

local SHADES = " .:-=+*#%@"
local SMALL = 32 -- pixels a side, up to which an image is enlarged
local SMALL_INLINE, LARGE_INLINE = 320, 1024 -- likewise in a notebook, and from which it is shrunk there

local parse = arguments.parser("plot.image", {
  support.VALUES, support.WIDTH, support.HEIGHT, support.COLOR, support.TITLE,
  { "path", optional = true, arguments.kind("a path that ends in .png or .svg", function(path)
    return support.ending(path) == "png" or support.ending(path) == "svg"
  end) },
})

-- As a batch, with no alpha.
local function batch_of(x)
  local shape = x.shape
  while x:dim() < 4 do x = x:unsqueeze(1) end
  if #shape < 2 or #shape > 4 or x:size(2) > 4 and #shape == 4 then
    arguments.fail("plot.image: needs HxW, CxHxW or NxCxHxW, with at most 4 channels; got %s", shape)
  end
  if x:size(2) > 4 then return x:transpose(1, 2) end -- feature maps, side by side
  return x:narrow(2, 1, x:size(2) >= 3 and 3 or 1)
end

local function resized(image, max_width, max_height, small)
  local _, height, width = table.unpack(image.shape)
  local scale = math.min(max_width / width, max_height / height)
  if scale >= 1 then scale = math.floor(math.min(scale, math.max(1, small / math.max(height, width)))) end
  return core.functional.adaptive_avg_pool2d(image,
    { math.max(1, math.floor(height * scale + 1e-9)), math.max(1, math.floor(width * scale + 1e-9)) })
end

-- The terminal's own 256 colours have a cube of six levels a side, and a finer ramp of greys.
local function color_code(red, green, blue, is_exact)
  if is_exact then return ("2;%d;%d;%d"):format(red, green, blue) end
  local is_gray = red == green and green == blue
  if is_gray and red > 4 and red < 247 then return "5;" .. 232 + math.min(23, (red - 3) // 10) end
  local function level(value) return value < 48 and 0 or math.max(1, (value - 35) // 40) end
  return "5;" .. 16 + 36 * level(red) + 6 * level(green) + level(blue)
end

local function rows_in_color(image)
  local red, green, blue = table.unpack((image * 255):round():to "int64":tolist())
  local depth = os.getenv "COLORTERM"
  local is_exact = depth == "truecolor" or depth == "24bit"
  local function code(y, x) return color_code(red[y][x], green[y][x], blue[y][x], is_exact) end
  local lines = {}
  for y = 1, #red, 2 do
    local cells = {}
    for x = 1, #red[y] do
      cells[x] = ("\27[38;%s%sm▀"):format(code(y, x), red[y + 1] and ";48;" .. code(y + 1, x) or "")
    end
    lines[#lines + 1] = table.concat(cells) .. "\27[0m"
  end
  return lines
end

local function rows_in_shades(image)
  local gray, lines = image:mean(1):tolist(), {}
  for y = 1, #gray, 2 do
    local cells = {}
    for x, upper in ipairs(gray[y]) do
      local shade = math.floor((upper + (gray[y + 1] or gray[y])[x]) / 2 * (#SHADES - 1) + 1.5)
      cells[x] = SHADES:sub(shade, shade)
    end
    lines[#lines + 1] = table.concat(cells)
  end
  return lines
end

local function png_of(image) return core.internal.encode_png("plot.image", (image * 255):round():to "uint8") end

local function svg_of(image, title, summary)
  image = resized(image, math.huge, math.huge, SMALL_INLINE) -- or viewers would blur it
  return svg.image(png_of(image), image:size(3), image:size(2), title, summary)
end

---An image, a matrix or a batch as text, within a size in characters. Black to white is 0 to 255 for uint8, 0 to 1 for
---values within that range, and otherwise the least to the greatest. With a path, it is also saved as PNG or SVG.
---@param ... any values, width, height, color, title, path
---@return string
return function(...)
  local given = parse(...)
  local x = support.tensor("plot.image", given.values)
  local batch = batch_of(x)
  local _, low, high, note = support.finite("plot.image", batch)
  if x.dtype == "uint8" and high > 1 then
    low, high = 0, 255
  elseif low >= 0 and high <= 1 then
    low, high = 0, 1
  end
  batch = support.share(batch:to(x.dtype == "float64" and "float64" or "float32"), low, high):nan_to_num():clamp(0, 1)
  local columns, rows = terminal.size()
  local width, height = given.width or columns - 1, 2 * (given.height or rows - 3)
  local per_row = math.ceil(math.sqrt(#batch * width / height * batch:size(3) / batch:size(4)))
  local image = resized(make_grid(batch, per_row, 1), width, height, SMALL)
  local lines = (given.color == nil and terminal.has_color() or given.color) and rows_in_color(image)
    or rows_in_shades(image)
  local summary = markup.format("%s, from %.4g to %.4g%s", x.shape, low, high, note)
  lines[#lines + 1] = summary
  local text = (given.title and support.cut(given.title, width) .. "\n" or "") .. table.concat(lines, "\n")
  if not given.path and not rich.is_heard() then return text end

  image = make_grid(batch, math.ceil(math.sqrt(#batch * batch:size(3) / batch:size(4))), 1)
  if given.path then
    private.replace_file("plot.image", given.path,
      support.ending(given.path) == "png" and png_of(image) or svg_of(image, given.title, summary))
  end
  if not rich.is_heard() then return text end
  image = resized(image, LARGE_INLINE, LARGE_INLINE, SMALL_INLINE)
  -- A PNG has no place for words.
  return rich.offer(text, {
    ["image/png"] = png_of(image),
    ["image/svg+xml"] = (given.title or note ~= "") and svg_of(image, given.title, summary) or nil,
  })
end
