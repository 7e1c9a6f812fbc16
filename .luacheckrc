std = "lua54"
self = false -- a method may ignore its object
exclude_files = { "build*/", "dist/" }
files["spec/"] = { std = "+busted" }
