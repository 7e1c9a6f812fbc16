-- What comes before a script runs: installing packages, finding backends, and saying which were built.
local command = require "spec.support.command"
local files = require "spec.support.files"

-- No code of the engine runs here.
if require("neap.core").internal.sanitized then return end

local function shell(text)
  local process = assert(io.popen(("cd %s && { %s; } 2>&1 </dev/null"):format(command.quote(files.path ""), text)))
  local output = process:read "a"
  return output, select(3, process:close())
end

local function succeeds(text)
  local output, status = shell(text)
  assert.equal(0, status, output)
  return output
end

local function write_program(name, text)
  files.write(name, "#!/usr/bin/env bash\n" .. text .. "\n")
  succeeds("chmod +x " .. name)
end

local checkout = command.quote(assert(io.popen "pwd"):read "l")

before_each(files.open_folder)
after_each(files.remove_folder)

describe("scripts/setup", function()
  -- A system that has every package but the `missing`, of which apt-get refuses the `refused`.
  local function system(missing, refused)
    succeeds(("mkdir bin scripts && cp %s/scripts/setup scripts && touch calls"):format(checkout))
    files.write("missing", missing:gsub(" ", "\n") .. "\n")
    files.write("refused", refused:gsub(" ", "\n") .. "\n")
    write_program("bin/dpkg-query", [[printf '%s\n' "${@:4}" | grep -vxFf missing | sed 's/^/installed /']])
    write_program("bin/apt-get", [[echo "$*" >>calls
      ! printf '%s\n' "$@" | grep -qxFf refused || exit 100
      for word; do sed -i "/^$word$/d" missing; done]])
    write_program("bin/sudo", '[[ $1 == -* ]] || exec "$@"')
  end

  local function setup(groups) return shell("PATH=$PWD/bin:$PATH scripts/setup " .. groups) end

  it("goes on without an optional package, installs the rest, and does not try at every run", function()
    system("libopenmpi-dev libdlpack-dev libzip-dev", "libopenmpi-dev")
    local output, status = setup "build test"
    assert.equal(0, status, output)
    assert.matches("without these optional packages:\n  sudo apt%-get install libopenmpi%-dev\n$", output)
    assert.equal("libopenmpi-dev\n", files.read(files.path "missing"))

    local calls = files.read(files.path "calls")
    assert.same({ "", 0 }, { setup "build test" })
    assert.equal(calls, files.read(files.path "calls"))

    files.write("refused", "none\n")
    assert.equal(0, select(2, setup ""))
    assert.equal("", files.read(files.path "missing"))
  end)

  it("stops at a package that the build needs, and names only those", function()
    system("libopenmpi-dev libzip-dev", "libzip-dev")
    local output, status = setup "build"
    assert.equal(1, status)
    assert.matches("needs these packages:\n  sudo apt%-get install libzip%-dev\n$", output)
  end)
end)

describe("scripts/run", function()
  it("names the backends on stderr after a build or a configuration, and at no other time", function()
    succeeds(("mkdir scripts build && cp %s/scripts/run scripts"):format(checkout))
    write_program("scripts/setup", "")
    write_program("scripts/build", ("[[ -e build/neap ]] || ln -s %s build/neap"):format(command.quote(command.binary)))
    local run = "scripts/run -e 'print(1)' >output"
    assert.matches("^neap [^\n]*\nbackends: CPU", succeeds(run))
    assert.equal("1\n", files.read(files.path "output"))
    assert.equal("", succeeds(run))
    write_program("scripts/build", "touch build/build.ninja")
    assert.matches("\nbackends: CPU", succeeds(run))
  end)
end)

describe("neap --version", function()
  it("names each backend once, as built or not", function()
    local output = command.run { "--version" }.output
    local built = output:match "\nbackends: (CPU[^\n]*)"
    for _, name in ipairs { "CUDA", "NCCL", "MPI" } do
      assert.not_equal(built:find(name) ~= nil, output:find("\nnot built: " .. name .. ", as ") ~= nil, output)
    end
    if require("neap").cuda.is_available() then assert.matches("CUDA", built) end
    if require("spec.support.ranks").has_mpi then assert.matches("MPI", built) end
  end)

  it("says what a GPU lacks, until the headers come", function()
    files.write("main.c", '#include "version.h"\nint main(void) { return !neap_print_version(); }')
    files.write("driver.c", [[#include <stdlib.h>
      int cuInit(unsigned flags) { return 0; }
      int cuDeviceGetCount(int *count) { return *count = atoi(getenv("GPUS")), 0; }]])
    succeeds "cc -shared -fPIC driver.c -o libcuda.so.1 && mkdir -p cuda/include && touch cuda/include/nvrtc.h"
    -- Only the file that prints is compiled, since these headers are empty.
    local function build(options)
      succeeds(([[root=%s
        CUDA_HOME=$PWD/cuda "$root/scripts/build" "$PWD/build" %s neap_op_catalogue &&
        cc main.c "$root/src/cli/version.c" -I"$root/src/cli" -I"$root/src/include" -Ibuild/generated -ldl \
          $(sed -n 's/^NEAP_LUA_CFLAGS:INTERNAL=//p' build/CMakeCache.txt | tr ';' ' ') -o version]])
        :format(checkout, options))
    end
    local function version(gpus) return succeeds(("GPUS=%d LD_LIBRARY_PATH=$PWD ./version"):format(gpus)) end

    build "-DNEAP_TESTS=OFF -DNEAP_MPI=OFF"
    assert.matches("\nbackends: CPU\nnot built: CUDA, as it needs the headers of the CUDA toolkit", version(0))
    assert.not_matches("NVIDIA GPU", version(0))
    assert.matches("has an NVIDIA GPU.*install\n  the CUDA toolkit 12 or later %(cuda%-toolkit%)", version(1))

    files.write("cuda/include/cuda.h", "#define CUDA_VERSION 12040\n")
    succeeds "cd cuda/include && touch cublas_v2.h cusolverDn.h cufft.h cudnn_graph.h nccl.h"
    build ""
    assert.matches("\nbackends: CPU, CUDA, NCCL\nnot built: MPI, as NEAP_MPI is off\n$", version(1))
  end)
end)
