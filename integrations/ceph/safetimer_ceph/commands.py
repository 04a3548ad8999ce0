"""The three commands, put together from their parts."""

import contextlib
import os
import shutil
import signal
import sys
import threading
import time
from typing import NoReturn

from safetimer import Verdict

from . import admission, agent
from .bridge import Bridge
from .ledger import Incarnation
from .monitors import Access, Monitors, TransientError
from .probe import Probe
from .report import FatalError, Remarks, say

# Seconds between sweeps that no verdict prompts. Each leaves a line in the monitors' audit log.
UNFINISHED_SWEEP = 1
IDLE_SWEEP = 30
# A bridge that hangs for this long is fenced, so that it cannot keep an OSD waiting for ever.
BRIDGE_WATCHDOG = 120


def osd(access: Access, number: int, command: list[str], socket: str, stall: float) -> NoReturn:
    """Becomes the OSD, so that the agent sees it stop and `run` can signal it."""
    if shutil.which(command[0]) is None:
        raise FatalError(f"{command[0]} is not a program")
    me = agent.Watchdog(stall)
    # Before librados has threads. The probe feeds the watchdog through the waits below too.
    daemon = os.getpid()
    if os.fork() == 0:
        # A stop may signal every process, and an OSD that is shutting down still needs feeding.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, signal.SIG_IGN)
        Probe(socket, me.feed, stall).run(lambda: os.getppid() == daemon)
        sys.exit()
    with contextlib.closing(_connect(access)) as monitors:
        _require_osd(monitors, number)
        admission.admit(monitors, agent.is_dead, number, me.incarnation)
    # Given last, they win, so that the daemon is the OSD that was admitted.
    identity = ["--foreground", "--cluster", access.cluster, "--id", str(number)]
    identity += ["--conf", access.conf] if access.conf else []
    # Ceph stores this variable in the OSD's metadata, in the commit that marks it up.
    os.environ["CONTAINER_NAME"] = me.incarnation.mark()
    os.execvp(command[0], command + identity)


def withdraw(access: Access, number: int) -> None:
    with contextlib.closing(_connect(access)) as monitors:
        _require_osd(monitors, number)
        admission.withdraw(monitors, agent.is_dead, number)
    say(f"no order can reach osd.{number} until it next starts under SafeTimer")


def bridge(access: Access) -> NoReturn:
    me = agent.Watchdog(BRIDGE_WATCHDOG)
    if (rule := agent.rule()) != "quorum":
        raise FatalError(
            f"this cluster's rule is `{rule}`, and the bridge needs `quorum`: a partition could "
            "make it report a running OSD, which would then serve stale reads. Until you change "
            "`rule` in safetimer.toml, Ceph detects failures by itself"
        )
    alive: set[Incarnation] = set()
    waker, over = threading.Event(), threading.Event()

    def follow() -> None:
        for who, verdict in agent.verdicts():
            (alive.add if verdict is Verdict.ALIVE else alive.discard)(who)
            if verdict is Verdict.DEAD:
                waker.set()
        over.set()
        waker.set()

    threading.Thread(target=follow, daemon=True).start()
    remarks = Remarks()
    # Closing it while the gate is open ends the session, for which a starting OSD may wait.
    with contextlib.closing(_connect(access)) as monitors:
        sweeper = Bridge(monitors, agent.is_dead, me.incarnation)
        while not over.is_set():
            me.feed()
            waker.clear()
            try:
                unfinished = sweeper.sweep(alive)
                remarks.say("the bridge is ready")
            except TransientError as why:
                unfinished = True
                remarks.say(f"the bridge will try again: {why}")
            waker.wait(UNFINISHED_SWEEP if unfinished else IDLE_SWEEP)
    raise FatalError("the agent's verdicts have stopped coming")


def _connect(access: Access) -> Monitors:
    remarks = Remarks()
    while True:
        try:
            return Monitors(access)
        except TransientError as why:
            remarks.say(f"{why}; trying again")
            time.sleep(admission.RETRY)


def _require_osd(monitors: Monitors, number: int) -> None:
    if number not in monitors.command("osd ls"):
        raise FatalError(f"the cluster has no osd.{number}")
