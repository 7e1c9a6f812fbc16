-- The Jupyter kernel. Jupyter's own client drives it from kernel_test.py.
local command = require "spec.support.command"
local files = require "spec.support.files"
local neap = require "neap"

local PYTHON = os.getenv "JUPYTER_PYTHON" or "/usr/bin/python3" -- for which Debian installs the client

describe("the kernel", function()
  it("serves Jupyter's client", function()
    local process = assert(io.popen(("NEAP=%s %s spec/notebooks/kernel_test.py 2>&1"):format(
      command.quote(command.binary), command.quote(PYTHON))))
    local output = process:read "a"
    assert.is_true(process:close(), output)
    assert.matches("Ran [1-9]%d+ tests", output)
  end)

  describe("files", function()
    before_each(files.open_folder)
    after_each(files.remove_folder)

    local function install(variables)
      return command.run({ "--install-kernel" }, "env -u JUPYTER_DATA_DIR -u XDG_DATA_HOME " .. variables)
    end

    it("go to the first of Jupyter's places that is set, and may be installed again", function()
      local variables = "JUPYTER_DATA_DIR= XDG_DATA_HOME="
      for _, place in ipairs {
        { "HOME", "/.local/share/jupyter" }, { "XDG_DATA_HOME", "/jupyter" }, { "JUPYTER_DATA_DIR", "" },
      } do
        local root = files.path([[a "b" it's $]] .. place[1])
        variables = ("%s %s=%s"):format(variables, place[1], command.quote(root))
        local path = root .. place[2] .. "/kernels/neap/kernel.json"
        for _ = 1, 2 do
          assert.are.same({ status = 0, output = "Installed the kernel neap as " .. path .. "\n", errors = "" },
            install(variables))
          assert.are.same({ "--kernel", "{connection_file}" }, { table.unpack(neap.io.read_json(path).argv, 2) })
        end
      end
    end)

    it("name the folder that cannot be made", function()
      local result = install("JUPYTER_DATA_DIR=" .. files.write("plain", ""))
      assert.are.equal(1, result.status)
      assert.matches("plain/kernels: Not a directory", result.errors)
    end)

    it("are refused unless they say how to listen and sign", function()
      local function refusal(text)
        local result = command.run { "--kernel", files.write("connection.json", text) }
        assert.are.equal(1, result.status)
        return result.errors
      end
      local address = ('"transport": "ipc", "ip": "%s", '):format(files.path "socket")
      assert.matches("not JSON, at line 1", refusal "{")
      assert.matches("must be hmac%-sha256", refusal("{" .. address .. '"key": "k", "signature_scheme": "hmac-md5"}'))
      assert.matches("key is empty", refusal("\xEF\xBB\xBF{" .. address .. '"key": ""}'))
      assert.matches("must be tcp or ipc", refusal '{"transport": "udp", "ip": "127.0.0.1", "key": "k"}')
      assert.matches("not found: ip", refusal '{"key": "k"}')
      assert.matches("shell_port must be", refusal("{" .. address .. '"key": "k", "shell_port": 0}'))
      assert.are.equal("connection.json\n", files.listing())
      assert.are.equal(2, command.run { "--kernel" }.status)
      assert.are.equal(2, command.run { "-i", "--install-kernel" }.status)
    end)
  end)

  it("leaves its libraries out of other runs", function()
    assert.is_nil(files.read "/proc/self/maps":match "libzmq")
    assert.is_nil(files.read "/proc/self/maps":match "libsodium")
  end)
end)
