"""Drives the kernel with Jupyter's client. kernel_spec.lua runs this, with the command's path in NEAP."""

import base64
import json
import os
import pathlib
import shutil
import signal
import subprocess
import tempfile
import unittest

import zmq
from jupyter_client import KernelManager
from jupyter_client.connect import write_connection_file
from jupyter_client.session import Session

NEAP = os.environ["NEAP"]
PATIENCE = 60  # seconds, after which the kernel is taken to hang


def setUpModule():
    global folder
    folder = tempfile.mkdtemp()
    unittest.addModuleCleanup(shutil.rmtree, folder)
    os.environ["JUPYTER_DATA_DIR"] = os.environ["JUPYTER_RUNTIME_DIR"] = folder
    program = shutil.copy(NEAP, folder + "/it's \"my\" neap")
    subprocess.run([program, "--install-kernel"], check=True, stdout=subprocess.DEVNULL)


class Kernel:
    def __init__(self, **settings):
        self.manager = KernelManager(kernel_name="neap", **settings)
        self.manager.start_kernel()
        self.process = self.manager.provisioner.process
        self.client = self.manager.client()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(PATIENCE)

    def close(self):
        """Returns the exit status, which a sanitizer's finding would change."""
        self.client.shutdown()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.client.stop_channels()

    def outputs(self, request):
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                return
            if message["msg_type"] not in ("status", "execute_input"):
                yield dict(message["content"], type=message["msg_type"])

    def reply(self, request):
        while True:
            message = self.client.get_shell_msg(timeout=PATIENCE)
            if message["parent_header"]["msg_id"] == request:
                return message["content"]

    def finish(self, request):
        outputs = list(self.outputs(request))
        return self.reply(request), outputs

    def run(self, code, **options):
        return self.finish(self.client.execute(code, **{"stop_on_error": False, **options}))

    def value(self, code):
        reply, outputs = self.run(code)
        assert reply["status"] == "ok", reply
        return outputs[-1]["data"]["text/plain"]

    def start(self, code):
        """Returns once the cell has written something."""
        request = self.client.execute(code, stop_on_error=False)
        first = next(self.outputs(request))
        assert first["type"] == "stream", first
        return request

    def send(self, kind, content):
        message = self.client.session.msg(kind, content)
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]


def written(outputs, name="stdout"):
    return "".join(output["text"] for output in outputs if output.get("name") == name)


class Serving(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.kernel = Kernel(ip="127.0.0.1")
        cls.client = cls.kernel.client

    @classmethod
    def tearDownClass(cls):
        assert cls.kernel.close() == 0

    def connect(self, kind, port):
        socket = zmq.Context.instance().socket(kind)
        self.addCleanup(socket.close, 0)
        socket.rcvtimeo = PATIENCE * 1000
        socket.connect(f"tcp://127.0.0.1:{port}")
        return socket

    def test_describes_itself(self):
        info = self.kernel.reply(self.client.kernel_info())
        self.assertEqual((info["protocol_version"], info["language_info"]["name"]), ("5.3", "lua"))
        self.assertEqual(self.kernel.reply(self.client.comm_info())["comms"], {})

    def test_keeps_locals_and_no_results(self):
        self.kernel.run("local x = neap.ones(2)\nlocal function twice() return 2 * x:sum():item() end")
        self.assertEqual(self.kernel.value("x = x + 1\ntwice()"), "8.0")
        self.kernel.run("local seen = setmetatable({}, { __mode = 'v' })\n"
                        "local function make() local t = neap.ones(3); seen[1] = t; return t end\nmake()")
        self.assertEqual(self.kernel.value("collectgarbage()\n#seen"), "0")

    def test_errors_name_the_cell_and_line(self):
        first = self.kernel.run("\nlocal function fail()\n  error 'no'\nend")[0]["execution_count"]
        reply, outputs = self.kernel.run("print 'before'\nfail()\nprint 'after'")
        self.assertEqual([output["type"] for output in outputs], ["stream", "error"])
        self.assertEqual(reply["evalue"], f"cell {first}:3: no")
        self.assertEqual(reply["traceback"][-2:], [f"  at cell {first + 1}:2", "    fail()"])
        self.assertIn(f"cell {first + 2}:2:", self.kernel.run("x = 1\nx = = 2")[0]["evalue"])

    def test_a_failure_aborts_the_waiting_cells_unless_told_not_to(self):
        for stops, status in (True, "aborted"), (False, "ok"):
            failing = self.client.execute("io.read(); error 'no'", stop_on_error=stops)
            waiting = self.client.execute("reached = true")
            self.client.get_stdin_msg(timeout=PATIENCE)
            self.client.input("")
            self.assertEqual(self.kernel.reply(failing)["status"], "error")
            self.assertEqual(self.kernel.reply(waiting)["status"], status)
            self.assertEqual(self.kernel.value("reached"), "nil" if stops else "true")

    def test_silence_and_history(self):
        count = self.kernel.run("marked = 1")[0]["execution_count"]
        reply, outputs = self.kernel.run("print 'x'; marked = 2; return 1", silent=True,
                                         user_expressions={"good": "marked + 1", "bad": "marked()"})
        self.assertEqual((outputs, reply["execution_count"]), ([], count))
        self.assertEqual(reply["user_expressions"]["good"]["data"], {"text/plain": "3"})
        self.assertEqual(reply["user_expressions"]["bad"]["status"], "error")
        self.assertEqual(self.kernel.run("marked = 3", store_history=False)[0]["execution_count"], count)
        for query in (dict(hist_access_type="tail", n=1), dict(hist_access_type="range", start=count),
                      dict(hist_access_type="search", pattern="m?rked*1")):
            self.assertEqual(self.kernel.reply(self.client.history(**query))["history"], [[1, count, "marked = 1"]])

    def test_helps_with_editing(self):
        code = "local s = '𝔁é'\nprint('𝔁', neap.linsp) -- more"
        cursor = code.index(") --")
        reply = self.kernel.reply(self.client.complete(code, cursor))
        self.assertEqual((reply["matches"], code[reply["cursor_start"]:reply["cursor_end"]]), (["linspace"], "linsp"))
        self.assertEqual(self.kernel.reply(self.client.complete("neap.zzz", 8))["matches"], [])
        for code, cursor, text in (("F.conv2d", 4, "F.conv2d("), ("'𝔁', F.conv2d(f(1), ", 20, "F.conv2d("),
                                   ("f():sum", 7, "neap.sum(")):
            self.assertIn(text, self.kernel.reply(self.client.inspect(code, cursor))["data"]["text/plain"])
        self.assertFalse(self.kernel.reply(self.client.inspect("nothing", 3))["found"])
        for code, status in ("x = 1", "complete"), ("for i = 1, 2 do", "incomplete"), ("x = = 1", "invalid"):
            self.assertEqual(self.kernel.reply(self.client.is_complete(code))["status"], status)

    def test_hears_every_writer_in_utf8(self):
        _, outputs = self.kernel.run(r"""io.write "a\0\xFF\xED\xA0\x80"; os.execute "echo é; echo b >&2"
            io.stderr:write "c\n"; warn "@on"; warn "d"; io.write "\xE2\x82" """)
        self.assertEqual(written(outputs), "a\0" + "\ufffd" * 4 + "é\n" + "\ufffd" * 2)
        self.assertEqual(written(outputs, "stderr"), "b\nc\nLua warning: d\n")
        self.assertEqual(self.kernel.run("io.stdout:setvbuf 'full'\nio.write 'e'")[1],
                         [{"type": "stream", "name": "stdout", "text": "e"}])
        self.kernel.run("io.stdout:setvbuf 'no'")
        self.assertEqual(self.kernel.run(r"error('\xFF', 0)")[0]["status"], "error")

    def test_hears_a_loaders_workers(self):
        reply, outputs = self.kernel.run("""
            local set = { size = function() return 2 end }
            function set:get(i)
              io.input "/dev/zero"
              print(i * #io.read(1))
              return neap.ones(1)
            end
            for _ in neap.data.DataLoader(set, { num_workers = 1 }):iter() do end""")
        self.assertEqual((reply["status"], written(outputs)), ("ok", "1\n2\n"), reply)

    def test_prints_from_each_call_of_a_compiled_function(self):
        _, outputs = self.kernel.run("""local f = neap.compile(function(x) print "ran"; return x * 2 end)
            for _ = 1, 8 do f(neap.ones(500, 500)) end""")
        self.assertEqual(written(outputs), "ran\n" * 8)

    def test_batches_output_and_loses_none(self):
        _, outputs = self.kernel.run("for i = 1, 5000 do print(i) end; io.write(('€'):rep(70000))")
        self.assertEqual(written(outputs), "".join(f"{i}\n" for i in range(1, 5001)) + "€" * 70000)
        self.assertLess(len(outputs), 500)

    def test_answers_while_a_cell_runs_and_stops_it(self):
        request = self.kernel.start("local kept = 7; io.write 'live'; while true do pcall(math.abs, 1) end")
        heartbeat = self.connect(zmq.REQ, self.client.hb_port)
        heartbeat.send(b"beat")
        self.assertEqual(heartbeat.recv(), b"beat")
        self.client.control_channel.send(self.client.session.msg("kernel_info_request"))
        self.assertEqual(self.client.get_control_msg(timeout=PATIENCE)["msg_type"], "kernel_info_reply")
        self.kernel.manager.interrupt_kernel()
        self.assertEqual(self.kernel.finish(request)[0]["ename"], "Interrupted")
        self.assertEqual(self.kernel.value("kept"), "7")

    def test_stops_subprocesses_and_obeys_the_signal(self):
        request = self.kernel.start("while true do os.execute 'echo started; exec sleep 1000' end")
        self.kernel.manager.interrupt_kernel()
        self.assertEqual(self.kernel.finish(request)[0]["ename"], "Interrupted")
        request = self.kernel.start("while true do print 'flood' end")
        self.kernel.process.send_signal(signal.SIGINT)
        self.assertEqual(self.kernel.finish(request)[0]["ename"], "Interrupted")
        self.kernel.process.send_signal(signal.SIGINT)
        self.assertEqual(self.kernel.value("1 + 1"), "2")

    def answered(self, code, *lines):
        request = self.client.execute(code, stop_on_error=False)
        for line in lines:
            self.client.get_stdin_msg(timeout=PATIENCE)
            if line is None:
                self.kernel.manager.interrupt_kernel()
            else:
                self.client.input(line)
        return self.kernel.finish(request)

    def test_reads_input(self):
        _, outputs = self.answered("print(io.read 'l', io.stdin:read 'n' + 1)", "é" * 9000, "41 unread")
        self.assertEqual(written(outputs), "é" * 9000 + "\t42\n")
        self.assertEqual(written(self.answered("io.write(io.read 'a')", "a", "", "\4")[1]), "a\n\n")
        self.assertEqual(self.answered("io.read()", None)[0]["ename"], "Interrupted")
        for code in "io.read()", "local line = io.stdin:read(); print 'went on'":
            reply, outputs = self.kernel.run(code, allow_stdin=False)
            self.assertIn("takes no input", reply["evalue"])
            self.assertEqual([output["type"] for output in outputs], ["error"])

    def test_breakpoints_ask_the_front_end(self):
        code = "do local inner = 1; neap.breakpoint(); print(inner) end"
        self.assertEqual(written(self.answered(code, "inner = inner + 1", ":continue")[1]), "2\n")
        self.assertEqual(self.answered(code, None)[0]["ename"], "Interrupted")
        self.assertEqual(self.answered(code, ":quit")[0]["status"], "error")
        self.assertEqual(written(self.kernel.run(code, allow_stdin=False)[1]), "1\n")

    def test_breakpoints_list_the_cells(self):
        self.kernel.run("local function double(n)\n  return 2 * n\nend")
        shown = written(self.answered("neap.breakpoint()\ndouble(1);", ":step", ":step", ":continue")[1], "stderr")
        self.assertIn("->   2    return 2 * n", shown)

    def test_semicolons_and_comments(self):
        self.assertEqual(self.kernel.run("math.abs(1); -- quiet")[1], [])
        self.assertEqual(self.kernel.value("math.abs(1) -- shown;"), "1")
        self.assertEqual(self.kernel.value("local two = 2; two * 3 -- shown"), "6")

    def test_completes_no_name_after_a_foreign_letter(self):
        self.assertEqual(self.kernel.reply(self.client.complete("café"))["matches"], [])

    def test_debugs_an_earlier_cell(self):
        self.kernel.run("local function halve(n)\n  return n // 0\nend")
        self.kernel.run("halve(21)")
        self.assertIn("->   2    return n // 0", self.kernel.value(":debug"))
        self.assertEqual(self.kernel.value("n"), "21")
        self.kernel.run(":continue")
        self.assertEqual(self.kernel.value("n"), "nil")

    def test_outlives_os_exit_and_a_slip(self):
        self.assertEqual(self.kernel.value("local old = table; table = nil; print(1); table = old; return 2"), "2")
        self.assertIn("ends only the cell", self.kernel.run("os.exit(3)")[0]["evalue"])

    def test_shows_drawings(self):
        _, outputs = self.kernel.run("local line = neap.plot.line { 1, 3, 2 }\nprint('a', line, 'b')\nline")
        self.assertEqual([output["type"] for output in outputs], ["stream", "display_data", "stream", "execute_result"])
        self.assertIn("<svg", outputs[1]["data"]["image/svg+xml"])
        self.assertEqual(outputs[1]["data"], outputs[3]["data"])
        picture = self.kernel.run(":image neap.rand(4, 4)")[1][0]["data"]["image/png"]
        self.assertEqual(base64.b64decode(picture, validate=True)[:4], b"\x89PNG")
        self.assertIn("text/html", self.kernel.run("neap.memory.report()")[1][0]["data"])

    def test_redraws_bars_in_place(self):
        _, outputs = self.kernel.run("for _ in neap.progress(500, '<a>') do for _ in neap.progress(2, 'b') do end end")
        shown = {output["transient"]["display_id"]: output["data"] for output in outputs}
        outer, inner = shown.values()
        self.assertIn("<a> 100% 500/500", outer["text/plain"])
        self.assertIn("&lt;a&gt;", outer["text/html"])
        self.assertIn("b 100% 2/2", inner["text/plain"])
        self.assertEqual(sum(output["type"] == "display_data" for output in outputs), 2)
        self.assertLess(len(outputs), 500)

    def test_drops_forged_replayed_and_malformed_messages(self):
        session, shell = self.client.session, self.connect(zmq.DEALER, self.client.shell_port)

        def request(signer, kind, content):
            return signer.serialize(signer.msg(kind, content))

        def signed(*parts):
            return [b"<IDS|MSG>", session.sign(parts), *parts]

        def next_reply():
            return session.deserialize(session.feed_identities(shell.recv_multipart())[1])["content"]

        cell = {"code": "runs = (runs or 0) + 1"}
        good = request(session, "execute_request", cell)
        altered = request(session, "execute_request", {"code": ""})[:-1] + good[-1:]
        for frames in (good, good, [good[0], good[1].upper(), *good[2:]], altered, good[:-1], [b""], [b"x"] * 100,
                       request(Session(key=b"other"), "execute_request", cell),
                       request(Session(key=b""), "execute_request", cell),
                       signed(b"[", b"{}", b"{}", b"{}"), signed(b'{"msg_type": 1}', b"{}", b"{}", b"{}")):
            shell.send_multipart(frames)
        self.assertEqual(next_reply()["status"], "ok")
        for frames in (request(session, "execute_request", {"code": 1}), request(session, "unheard_request", {}),
                       request(session, "execute_request", b"\xff"), request(session, "complete_request", {}),
                       request(session, "history_request", {"hist_access_type": "tail", "n": {}})):
            shell.send_multipart(frames)
            self.assertEqual(next_reply()["status"], "error")
        self.assertEqual(self.kernel.value("runs"), "1")

    def test_disconnects_a_peer_past_the_size_limit(self):
        shell = self.connect(zmq.DEALER, self.client.shell_port)
        monitor = shell.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self.addCleanup(monitor.close, 0)
        shell.send(bytes((64 << 20) + 1), copy=False)
        self.assertTrue(monitor.poll(PATIENCE * 1000))
        shell.disable_monitor()
        self.assertEqual(self.kernel.value("1"), "1")

    def test_listens_only_where_it_is_told(self):
        own = {os.readlink(path) for path in pathlib.Path(f"/proc/{self.kernel.process.pid}/fd").iterdir()}
        tables = "".join(table.read_text() for table in pathlib.Path("/proc/net").glob("tcp*"))
        rows = [line.split() for line in tables.splitlines()]
        listening = {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}
        self.assertEqual(listening, {f"0100007F:{port:04X}" for port in self.kernel.manager.ports})

    def test_runs_the_example(self):
        for cell in json.loads(pathlib.Path("examples/tour.ipynb").read_text())["cells"]:
            if cell["cell_type"] == "code":
                self.assertEqual((cell["outputs"], cell["execution_count"]), ([], None))
                reply, outputs = self.kernel.run("".join(cell["source"]))
                self.assertEqual((reply["status"], written(outputs, "stderr")), ("ok", ""), reply)


class Ending(unittest.TestCase):
    def test_restarts_over_ipc_and_shuts_down_in_a_loop(self):
        kernel = Kernel(transport="ipc", ip=folder + "/socket")
        self.addCleanup(lambda: kernel.process.kill())
        path = folder + "/unclosed"
        kernel.run(f"file = io.open('{path}', 'w'):write 'kept'")
        kernel.manager.restart_kernel()
        self.assertEqual(pathlib.Path(path).read_text(), "kept")
        kernel.process = kernel.manager.provisioner.process
        kernel.client.wait_for_ready(PATIENCE)
        self.assertEqual(kernel.value("file"), "nil")
        kernel.start("print 'looping'; while true do end")
        self.assertEqual(kernel.close(), 0)

    def test_ends_with_its_parent(self):
        path, settings = write_connection_file(folder + "/lone.json", ip=folder + "/lone", transport="ipc", key=b"k")
        parent = subprocess.Popen(["sh", "-c", '"$0" --kernel "$1" & read -r _', NEAP, path],
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        with zmq.Context.instance().socket(zmq.REQ) as heartbeat:
            heartbeat.linger = 0
            heartbeat.connect(f"ipc://{settings['ip']}-{settings['hb_port']}")
            heartbeat.send(b"beat")
            self.assertTrue(heartbeat.poll(PATIENCE * 1000))
        self.assertEqual(parent.communicate(timeout=PATIENCE)[0], b"")  # the pipe closes when the kernel has gone


if __name__ == "__main__":
    unittest.main()
