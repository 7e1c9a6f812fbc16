-- neap.plot: tensors drawn as text for a terminal, and as SVG. Each drawing loads when first needed.
local on_demand = require("neap.core").internal.on_demand

return {
  line = on_demand "neap.plot.line",
  scatter = on_demand "neap.plot.scatter",
  histogram = on_demand "neap.plot.histogram",
  image = on_demand "neap.plot.image",
}
