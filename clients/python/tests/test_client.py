import json
import socket
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import safetimer

WAIT = {"reply": "wait", "millis": None}
ATTACHED = {"reply": "attached", "member": "m", "host": "h", "incarnation": "1"}
ENDED = {"reply": "ended", "cause": "released", "reason": "so"}


class ClientTest(unittest.TestCase):
    def setUp(self):
        run_dir = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.listener = self.enterContext(socket.socket(socket.AF_UNIX))
        self.listener.bind(str(run_dir / "control.sock"))
        self.listener.listen(1)
        self.listener.settimeout(60)
        self.threads = self.enterContext(ThreadPoolExecutor())
        self.agent = safetimer.Agent(run_dir, patience=60)
        self.run_dir = run_dir

    def answer(self, call, *replies):
        """Returns the call's result, and the agent's end of its connection."""
        result = self.threads.submit(call)
        with self.listener.accept()[0] as connection:
            stream = self.enterContext(connection.makefile("rwb", buffering=0))
        stream.readline()
        stream.write("".join(json.dumps(reply) + "\n" for reply in replies).encode())
        return result.result(), stream

    def test_a_report_cannot_be_mistaken_for_a_death(self):
        report, _ = self.answer(lambda: self.agent.check("db"), {"reply": "answer", "about": None})
        self.assertFalse(report.is_dead)
        self.assertRaises(TypeError, bool, report)

    def test_another_thread_can_close_a_watch(self):
        watch, _ = self.answer(self.agent.watch, WAIT, {"reply": "event", "event": "new"})
        threading.Timer(0.01, watch.close).start()
        self.assertEqual(list(watch), [])

    def test_an_exception_releases_the_role_and_is_not_hidden(self):
        me, _ = self.answer(self.agent.attach, ATTACHED | {"timeout_ms": 200, "clock_us": 0})
        role, stream = self.answer(lambda: me.acquire("db"), WAIT, {"reply": "granted"})

        def confirm():
            request = json.loads(stream.readline())
            stream.write(json.dumps(ENDED).encode() + b"\n")
            return request["request"]

        confirmed = self.threads.submit(confirm)
        with self.assertRaises(KeyError), role:
            self.assertIsNone(role.wait_for_yield(timeout=0))
            raise KeyError
        self.assertEqual(confirmed.result(), "leave")
        role.release()

    def test_a_stopped_agent_with_a_full_backlog_holds_nobody_up(self):
        hasty = safetimer.Agent(self.run_dir, patience=0.01)
        self.assertRaises(TimeoutError, hasty.check, "db")
        self.assertRaises(TimeoutError, hasty.check, "db")
        self.assertRaises(ConnectionError, hasty.check, "db")
