"""Commits a numbered row every 5 ms with libpq, and connects again after an error.

    writer.py DEADLINE OPTIONS HOST...

DEADLINE is the seconds after which it gives up on a connection or a statement. With 0 it has
libpq's default settings. OPTIONS is the connection string without the hosts. It prints
`N TIMELINE SECONDS` (on CLOCK_BOOTTIME) for each commit that is acknowledged.
"""

import itertools
import select
import sys
import time

import psycopg2
from psycopg2.extensions import POLL_OK, POLL_READ

TIMELINE = "left(pg_walfile_name(pg_current_wal_lsn()), 8)"

deadline, options, *hosts = sys.argv[1:]


def wait(connection):
    while (state := connection.poll()) != POLL_OK:
        sets = ([connection], []) if state == POLL_READ else ([], [connection])
        if not any(select.select(*sets, [], float(deadline) or None)):
            raise TimeoutError


connection = None
for number in itertools.count(time.monotonic_ns()):
    try:
        if not connection:
            connection = psycopg2.connect(f"host={','.join(hosts)} {options}", async_=True)
            wait(connection)
        cursor = connection.cursor()
        cursor.execute(f"insert into numbers values ({number}) returning {TIMELINE}")
        wait(connection)
        moment = time.clock_gettime(time.CLOCK_BOOTTIME)
        print(number, int(cursor.fetchone()[0], 16), moment, flush=True)
        time.sleep(0.005)
    except (psycopg2.Error, TimeoutError) as error:
        if connection:
            connection.close()
        connection = None
        if isinstance(error, TimeoutError):
            # libpq would begin with the silent host again, and its own connect_timeout is in whole
            # seconds.
            hosts.append(hosts.pop(0))
        time.sleep(0.02)
