"""The real bridge, but for a pause between its last check and each `osd down`.

It goes on at a line on standard input. If that is "resend", its connection is broken soon after,
so that librados sends the order again.
"""

import os
import socket
import sys
import threading

sys.path.insert(0, sys.argv.pop(1))

from safetimer_ceph import cli, monitors

send = monitors.Monitors.command


def break_connections():
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            with socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as copy:
                if copy.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == socket.AF_INET:
                    copy.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass
    print("broke the connection", flush=True)


def command(self, prefix, target=None, **arguments):
    if prefix == "osd down":
        used = [address for address in self.addresses() if self.line({address})]
        print("holding the order for", *used, flush=True)
        if sys.stdin.readline().strip() == "resend":
            threading.Timer(0.2, break_connections).start()
    return send(self, prefix, target, **arguments)


monitors.Monitors.command = command
# Its connection must outlast the pause, or the order would never be the one that lands late.
monitors.SETTINGS["ms_connection_idle_timeout"] = "60"
# And the second copy must be answered, even if the monitors need an election first.
monitors.SETTINGS["rados_mon_op_timeout"] = "60"
cli.main()
