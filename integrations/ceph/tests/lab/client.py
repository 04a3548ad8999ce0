"""The lab's Ceph client. It answers each JSON request on standard input with one line."""

import itertools
import json
import sys
import threading
import time

import rados

OBJECTS = 32


class Client:
    def __init__(self):
        self.cluster = rados.Rados(name="client.admin", conffile="")
        self.cluster.connect()
        self.pool = None
        self.writer = None
        self.stopping = threading.Event()
        self.acknowledged = []
        self.longest = 0.0
        self.serials = itertools.count()

    def mon(self, **command):
        request = json.dumps({"format": "json", **command})
        code, output, why = self.cluster.mon_command(request, b"")
        if code:
            raise RuntimeError(why)
        return json.loads(output) if output.strip() else None

    def osd(self, id, **command):
        code, output, why = self.cluster.osd_command(id, json.dumps(command), b"")
        if code:
            raise RuntimeError(why)
        return json.loads(output) if output.strip() else None

    def open(self, pool):
        self.cluster.wait_for_latest_osdmap()
        self.pool = self.cluster.open_ioctx(pool)

    def write(self, name, text):
        self.pool.write_full(name, text.encode())

    def read(self, name):
        return self.pool.read(name).decode()

    def flood(self, count):
        """Starts writes, and waits for none."""
        for serial in range(count):
            self.pool.aio_write_full(f"flood-{serial}", b"x")

    def start_writing(self):
        self.stopping.clear()
        self.longest = 0.0
        self.writer = threading.Thread(target=self.keep_writing, daemon=True)
        self.writer.start()

    def keep_writing(self):
        while not self.stopping.wait(0.01):
            serial = next(self.serials)
            start = time.monotonic()
            self.pool.append(f"log-{serial % OBJECTS}", f"{serial}\n".encode())
            self.longest = max(self.longest, time.monotonic() - start)
            self.acknowledged.append(serial)

    def writes(self):
        return len(self.acknowledged)

    def stop_writing(self):
        """Returns the longest write, in seconds."""
        self.stopping.set()
        self.writer.join()
        return self.longest

    def lost(self):
        logs = (self.pool.read(f"log-{index}", 1 << 20) for index in range(OBJECTS))
        return sorted(set(self.acknowledged) - {int(word) for log in logs for word in log.split()})


client = Client()
for line in sys.stdin:
    serial, verb, arguments = json.loads(line)
    try:
        answer = {"value": getattr(client, verb)(**arguments)}
    except (rados.Error, RuntimeError) as error:
        answer = {"error": str(error)}
    print(json.dumps({"serial": serial, **answer}), flush=True)
