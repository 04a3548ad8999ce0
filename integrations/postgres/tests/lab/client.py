"""Commits numbered rows through the first address, and reads through every address, with libpq.

    client.py DEADLINE SERVICE [HOST...]

DEADLINE is the seconds after which the writer gives up on a connection or a statement. With 0 it
has libpq's default settings. It prints `ack N SECONDS` (on CLOCK_BOOTTIME) or `failed` for each
write, `stale ADDRESS`, and after each line of input an `audit` with the number of acknowledged rows
that are missing. If the line begins with `recent`, it looks only for those since the last audit.
"""

import itertools
import select
import sys
import threading
import time

import psycopg2
from psycopg2.extensions import POLL_OK, POLL_READ

deadline, service, *hosts = sys.argv[1:]
acknowledged = []
fresh_reads = dict.fromkeys([service, *hosts], 0)


def tell(text):
    sys.stdout.write(f"{text}\n")
    sys.stdout.flush()


class Session:
    def __init__(self, address, patience):
        self.target = f"host={address} user=postgres dbname=postgres"
        self.patience, self.connection = patience, None

    def wait(self):
        give_up = time.monotonic() + self.patience
        while (state := self.connection.poll()) != POLL_OK:
            sets = ([self.connection], []) if state == POLL_READ else ([], [self.connection])
            if not any(select.select(*sets, [], max(0, give_up - time.monotonic()))):
                raise TimeoutError

    def run(self, statement):
        """The rows, or None if the outcome is unknown. It closes, and never cancels."""
        try:
            if not self.connection:
                self.connection = psycopg2.connect(self.target, async_=True)
                self.wait()
            cursor = self.connection.cursor()
            cursor.execute(statement)
            self.wait()
            return cursor.fetchall()
        except (psycopg2.Error, TimeoutError):
            if self.connection:
                self.connection.close()
            self.connection = None
            time.sleep(0.02)
            return None


def write():
    session = Session(service, float(deadline) or 3600)
    for number in itertools.count(time.monotonic_ns() // 1000):
        if session.run(f"insert into numbers values ({number}) returning n"):
            acknowledged.append(number)
            tell(f"ack {number} {time.clock_gettime(time.CLOCK_BOOTTIME)}")
            time.sleep(0.005)
        else:
            tell("failed")


def read(address):
    session = Session(address, 1)
    while True:
        floor = acknowledged[-1] if acknowledged else 0
        rows = session.run(f"select 1 from numbers where n = {floor}")
        if rows:
            fresh_reads[address] += 1
        elif rows is not None and floor:
            tell(f"stale {address}")
        time.sleep(0.02 if rows is not None else 0.08)


threading.Thread(target=write, daemon=True).start()
for address in fresh_reads:
    threading.Thread(target=read, args=(address,), daemon=True).start()
audited = 0
for request in sys.stdin:
    first, audited = audited if request.startswith("recent") else 0, len(acknowledged)
    expected, session = set(acknowledged[first:audited]), Session(service, 10)
    query = f"select n from numbers where n >= {min(expected, default=0)}"
    while (rows := session.run(query)) is None:
        pass
    lost = expected - {number for (number,) in rows}
    tell(f"audit {request.strip()} {audited} {len(lost)} {sum(fresh_reads.values())}")
