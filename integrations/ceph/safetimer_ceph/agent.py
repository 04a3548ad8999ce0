"""TEMPORARY shim until the client library is merged."""
import json, os, socket
from .ledger import Incarnation
from .report import Failure

def _stream(**req):
    with socket.socket(socket.AF_UNIX) as s:
        s.connect(os.environ["SAFETIMER_RUN_DIR"] + "/control.sock")
        s.sendall(json.dumps({"version": 1, **req}).encode() + b"\n")
        for line in s.makefile():
            yield json.loads(line)

def is_dead(who):
    for r in _stream(request="is_dead", member=who.member, incarnation=who.id):
        if r["reply"] == "answer":
            return bool(r["about"]) and r["about"]["verdict"] == "dead"
    return False

def events():
    for r in _stream(request="watch"):
        if r["reply"] == "event" and r["event"] != "role":
            yield Incarnation(r["member"], r["incarnation"]), r["event"]

class Self:
    def __init__(self, period):
        if "SAFETIMER_INCARNATION" not in os.environ:
            raise Failure("start this under safetimer run")
        self.incarnation = Incarnation(os.environ["SAFETIMER_MEMBER"], os.environ["SAFETIMER_INCARNATION"])
    def feed(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as s:
            s.sendto(b"WATCHDOG=1", os.environ["NOTIFY_SOCKET"])
