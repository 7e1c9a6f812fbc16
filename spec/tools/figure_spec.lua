-- Plots of several series, their SVG, and what a front end is offered.
local check = require "spec.support.check"
local command = require "spec.support.command"
local neap = require "neap"
local plot = neap.plot

local base

before_each(function() base = os.tmpname() end)
after_each(function()
  for _, ending in ipairs { "", ".SVG", ".png" } do os.remove(base .. ending) end
end)

local function saved()
  local file <close> = assert(io.open(base .. ".SVG"))
  return file:read "a"
end

local function svg_of(kind, values, options)
  options = options or {}
  options.path = base .. ".SVG"
  local text = plot[kind](values, options)
  return saved(), text
end

local function texts_in(svg)
  local texts = {}
  for text in svg:gmatch "<text[^>]*>(.-)</text>" do texts[#texts + 1] = text end
  return table.concat(texts, "|")
end

local function first_series(svg) return svg:match '<path d="([^"]*)" fill="none" stroke="#1f77b4"' end

for _, device in ipairs(check.devices) do
  describe("a figure on " .. device, function()
    it("has series of different lengths, told apart without colour", function()
      local train = neap.tensor({ 0, 0, 0 }, { dtype = "float32", device = device, requires_grad = true })
      assert.are.equal(
        "1.0 ┤o⠉⠉⠉⠉⠉o⠉⠁\n0.0 ┤⣀⣀⣀x⣀⣀⣀⣀⣀x⣀⣀⣀⣀⣀x\n    └────────────────\n     1              3\n     o a   x train",
        plot.line { train = train, a = { 1, 1 }, width = 21, height = 2, color = false })
    end)
  end)
end

describe("a figure", function()
  it("takes its series by name, in order or as records", function()
    local a, b = neap.rand(20), neap.rand(20)
    local expected = plot.line { a = a, b = b }
    assert.are.equal(expected, plot.line({ a, b:tolist() }, { label = { "a", "b" } }))
    assert.are.equal(expected, plot.line { { y = a, label = "a" }, { y = b, label = "b" } })
    assert.are.equal(expected, plot.line(neap.stack({ a, b }, 2), { label = { "a", "b" } }))
    assert.are.equal(plot.line { x = a, y = b }, plot.line(b, { x = a }))
    assert.are.equal(plot.scatter { x = a, a = a, b = b }, plot.scatter(a, { a = a, b = b }))
    assert.are.equal(plot.scatter(a, b), plot.scatter(neap.stack({ a, b }, 2)))
    assert.are.equal(plot.scatter({ 1, 2, 3 }, { 4, 5, 6 }, { c = { 7, 9, 7 } }),
      plot.scatter { ["7"] = { x = { 1, 3 }, y = { 4, 6 } }, ["9"] = { { 2, 5 } } })
  end)

  it("puts points at their x values, and on log axes", function()
    assert.matches("^1.0 ┤  ⠐ ⠈\n0.0 ┤⡀\n", plot.scatter({ 0, 4, 7 }, { 0, 0.9, 1 }, 10, 2))
    local svg = svg_of("line", { 1, 10, 100 }, { x = { 1e-8, 1e-6, 1e-4 }, xscale = "log", yscale = "log" })
    local x1, y1, x2, y2, x3, y3 = first_series(svg):match "^M(%S+) (%S+)L(%S+) (%S+)L(%S+) (%S+)$"
    assert.near((x1 + x3) / 2, tonumber(x2), 0.11)
    assert.near((y1 + y3) / 2, tonumber(y2), 0.11)
    assert.are.equal("1|2|5|10|20|50|100|1e-8|1e-7|1e-6|1e-5|1e-4", texts_in(svg))
    assert.are.equal("0.2|0.4|0.6|0.8|1.0|1|2", texts_in(svg_of("line", { 0.13, 0.98 })))
  end)

  it("cuts lines at xlim and ylim, and counts the points beyond", function()
    local function path(...) return first_series((svg_of("line", ...))) end
    assert.are.equal(path({ 0, 2, 0 / 0, 2, 0 }, { x = { 1, 1.5, 2, 2.5, 3 } }), path({ 0, 4, 0 }, { ylim = { 0, 2 } }))
    assert.are.equal(path({ 1, 3 }, { x = { 1.25, 1.75 } }), path({ 0, 4 }, { xlim = { 1.25, 1.75 } }))
    assert.are.equal(path({ 1, 10 }, { x = { 1, 1.5 }, yscale = "log", xlim = { 1, 2 } }),
      path({ 1, 100 }, { yscale = "log", ylim = { 0, 10 } }))
    local long = neap.arange(1, 5001):sin()
    assert.are.equal(path(long:narrow(1, 1, 30)), (path(long, { xlim = { -1 / 0, 30 } }):gsub("L[^L]*$", "")))
    assert.matches("^9.0+ ┤\n.*\n +0 +8\n +1 beyond the limits$",
      plot.scatter({ 1, 2, 9 }, { 1, 2, 3 }, { xlim = { 0, 8 }, ylim = { 0, 9 } }))
    check.raises(function() plot.line({ 1, 2 }, { ylim = { 3, 4 } }) end, "nothing lies within")
    check.raises(function() plot.line({ 1, 2 }, { ylim = { 2, 1 } }) end, "the lesser first")
    check.raises(function() plot.line({ 1, 2 }, { ylim = { -1, 2 }, yscale = "log" }) end, "must be positive")
  end)

  it("keeps a wide gap in a long line, and takes numbers among tensors", function()
    local x, y = neap.arange(3000.0), neap.ones(3000)
    x[3000], y[2999] = 9000, 0 / 0
    assert.matches("M[^L]+$", first_series(svg_of("line", y, { x = x })))
    local loss = neap.tensor(2.0, { requires_grad = true })
    assert.are.equal(plot.line { 2, 0 / 0, 2 }, plot.line { loss, 0 / 0, loss })
  end)

  it("counts what it leaves out, and breaks the line there", function()
    local svg, text = svg_of("line", { a = { 1, 2, 0 / 0, 3, 4, -1, 5, 1 / 0 }, b = {} }, { yscale = "log" })
    for _, drawing in ipairs { svg, text } do
      assert.matches("b has no values.*2 NaN or inf.*1 not positive", drawing)
    end
    assert.matches("^M[^M]+L[^M]+M[^M]+L[^M]+M[^L]+$", first_series(svg))
  end)

  it("stays small for many points, and loses no spike", function()
    local y = neap.rand(200000)
    y[123457] = 100
    local top = first_series(svg_of("line", { 0, 100 })):match " (%S+)$"
    for _, kind in ipairs { "line", "scatter" } do
      local svg = svg_of(kind, y)
      assert.is_true(#svg < 400000, #svg)
      assert.matches("[ V]" .. top .. "%D", first_series(svg))
    end
    check.raises(function() plot.line(y, { x = y }) end, "x turns back more than 20 times")
  end)

  it("draws any range", function()
    local MAX = 0x1.fffffffffffffp1023
    for _, values in ipairs {
      { 5 }, { 0, 0 }, { -MAX, MAX }, { 0, 5e-324 }, { 5e-324, MAX }, { 1e-310, 3e-310 }, { 1e15, 1e15 + 1 },
      { 1, 1 + 2e-16 }, { 1, 1 + 1e-14 }, { MAX / 2, MAX }, { 3, 4 },
    } do
      for _, scale in ipairs { "linear", values[#values] > 0 and "log" or nil } do
        for _, kind in ipairs { "line", "scatter" } do
          local svg, text = svg_of(kind, { x = values, y = values }, { xscale = scale, yscale = scale })
          assert.not_matches("%f[%a][ni][an][nf]%f[%A]", svg .. text)
          assert.not_matches('[MLV" ]%-%d+%.%d[ "hLV]', svg)
        end
      end
      assert.not_matches('"%-?[ni][an][nf]"', (svg_of("histogram", values)))
    end
  end)

  it("keeps labels as text", function()
    local label = '<a b="&">%s\27[2J\0\255\u{9B}\u{FFFE}\u{202E}\n' .. ("é"):rep(1e4)
    local svg, text = svg_of("line", { [label] = { 1, 2 } }, { title = label, xlabel = label, ylabel = label })
    assert.matches("&lt;a b=&quot;&amp;&quot;&gt;%s?[2J????? é", svg, 1, true)
    assert.not_matches("<a", svg)
    assert.not_matches("[\0-\9\11-\31]", svg .. text)
    assert.is_true(utf8.len(svg) < 5000 and utf8.len(text) < 2000)
  end)

  it("saves histograms and images", function()
    local svg = svg_of("histogram", { 1, 1, 3 }, { title = "Counts" })
    assert.are.equal("Counts|0|1|2|1|2|3|3 values, mean 1.667, std 1.155", texts_in(svg))
    assert.are.equal(2, select(2, svg:gsub('<rect x=', "")))
    local pixels = neap.randint(0, 256, { 3, 5, 7 }):to "uint8"
    plot.image(pixels, { path = base .. ".png" })
    assert.is_true(neap.io.read_image(base .. ".png"):equal(pixels))
    assert.matches('href="data:image/png,%89PNG', svg_of("image", pixels), 1, true)
  end)

  it("says what is wrong, and leaves an old file whole", function()
    local old = svg_of("line", { 1, 2 })
    for message, values in pairs {
      ["a log axis needs positive values"] = { 0, -1, yscale = "log" },
      ["x has 1 values"] = { 1, 2, x = { 1 } },
      ["label has 2 names for 1 series"] = { 1, 2, label = { "a", "b" } },
      ["unknown argument 'titel'"] = { 1, 2, titel = "a" },
      ["either by name or in order"] = { { 1, 2 }, a = { 1 } },
      ["a list has gaps"] = { a = { [10] = 1, [20] = 2 } },
      ["no values to draw"] = { a = {} },
      ["has the field 'z'"] = { a = { y = { 1 }, z = { 1 } } },
      ["complex values"] = neap.ones({ 2 }, "complex64"),
    } do
      check.raises(function() plot.line(values, { path = base .. ".SVG" }) end, message)
    end
    assert.are.equal(old, saved())
    check.raises(function() plot.line({ 1 }, { path = base }) end, "a path that ends in .svg")
    check.raises(function() plot.line({ 1 }, { path = base .. "/a.svg" }) end, "plot.line: cannot write")
  end)
end)

describe("a front end", function()
  it("is offered drawings and reports once it listens, and only the latest are kept", function()
    local result = command.script [[
      local neap, rich = require "neap", require "neap.rich"
      assert(not rich.find(neap.plot.line { 1, 2 }))
      rich.listen()
      local kept = neap.rand(4, 4) -- <b>
      local first = neap.plot.line(kept)
      for _, text in ipairs { first, neap.plot.scatter(kept[1]), neap.plot.histogram(kept) } do
        assert(rich.find(text)["image/svg+xml"]:find "^<svg")
      end
      assert(rich.find(neap.plot.image(kept))["image/png"]:find "^\x89PNG")
      local html = rich.find(tostring(neap.memory.snapshot()))["text/html"]
      assert(html:find("local kept = neap.rand(4, 4) -- &lt;b&gt;", 1, true) and not html:find "<style")
      assert(rich.find(tostring((neap.profile(function() kept:exp() end))))["text/html"]:find ">exp<")
      for i = 1, 64 do rich.offer("text " .. i, {}) end
      assert(not rich.find(first) and rich.find "text 1")
      rich.clear()
      assert(not rich.find "text 64")]]
    assert.are.equal(0, result.status, result.errors)
  end)
end)
