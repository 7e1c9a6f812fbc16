std = "lua54"
self = false -- a method may ignore its object
exclude_files = { "build*/", "dist/" }
files["spec/"] = { std = "+busted" }
files["lua/neap/"] = { not_globals = { "arg", "dofile", "loadfile" } } -- see src/binding/standard.h
