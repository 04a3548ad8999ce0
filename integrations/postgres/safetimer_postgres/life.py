"""One incarnation: its server, its record, and its ties to the agent and the other hosts."""

import os
import socket
import threading
import time
from contextlib import suppress

import safetimer

from . import senders
from .clock import Clock
from .peer import Gossip
from .policy import Status
from .pulse import Pulse
from .record import Part, Record, Store
from .server import Server
from .settings import Settings
from .trouble import TroubleError, say
from .wal import Wal

# A busy disk can take many seconds to sync a file.
DISK_STALL = 30.0


class OverError(Exception):
    """The incarnation must end. `safetimer run` then starts another."""


class Life:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.clock = Clock()
        self.clock.start()
        self.host, self.others = settings.sides()
        self.store = Store(settings, wait=True)
        self.server = Server(settings, self.store.lock)
        self.server.refuse_stranger()
        self._agent = safetimer.Agent()
        self.member = self._agent.attach()
        self.senders = senders.Senders(self.server, self._is_dead_anywhere)
        record = self.store.record
        first_word = Status(
            self.member.incarnation, record.lineage, record.epoch, offers=settings.offer()
        )
        self.gossip = Gossip(settings, first_word)
        self.granted = False
        self.failed_copies = 0
        self.epoch: int | None = None
        # The latest holder that the agent has named.
        self.holder: safetimer.Holder | None = None
        self._waker = threading.Event()
        # It stands with its server stopped, or has only just started it.
        self.awaits_start = False
        self._stopping = False
        self._writing_since: float | None = None
        self.tell_position()
        threading.Thread(target=self._follow_events, daemon=True).start()
        self.gossip.start(self.host, self.others)

    def save(self, record: Record) -> None:
        self.store.save(record)
        self.gossip.tell(lineage=record.lineage, epoch=record.epoch, succession=record.succession)

    def stamp(self) -> None:
        """Dates the data directory, which also shows that its disk still takes writes."""
        self._writing_since = self.clock.now()
        self.store.stamp()
        self._writing_since = None

    def tell_position(self) -> None:
        """Tells the other hosts where the stopped server's WAL ends. A new host has none."""
        timeline = last_record = 0
        try:
            timeline, last_record = Wal(self.server).position()
        except (TroubleError, OSError) as error:
            if self.store.record.part in (Part.PRIMARY, Part.STANDBY):
                say(f"cannot tell where this host's WAL ends: {error}")
        self.gossip.tell(timeline=timeline, last_record=last_record)

    def report(self, state: str, detail: str) -> None:
        if (state, detail) != (self.gossip.status.state, self.gossip.status.detail):
            self.gossip.tell(state=state, detail=detail)
            say(f"{state}: {detail}")

    def pause(self, seconds: float) -> None:
        """Ends early when the role moves, or there is a verdict on another host."""
        if self._waker.wait(seconds):
            self._waker.clear()
        if self.server.process and (code := self.server.process.poll()) is not None:
            raise OverError(f"PostgreSQL exited with code {code}")

    def is_dead(self, host: str, incarnation: str) -> bool:
        with suppress(safetimer.Error):
            return self._agent.check(self.settings.member(host), incarnation).is_dead
        return False

    def still_holds_role(self) -> bool:
        with suppress(safetimer.Error):
            return self.member.heartbeat()
        return False

    def stand(self) -> None:
        """Stands for the role. There is no way back but the end of the incarnation."""
        self.gossip.tell(candidate=True)
        threading.Thread(target=self._feed_watchdog, daemon=True).start()
        threading.Thread(target=self._await_role, daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        # The postmaster may have had the same SIGTERM, and be waiting for its clients to leave.
        primary = self.granted and (self.server.is_primary() or self.server.phase() == "stopping")
        if primary:
            # Clients are still served meanwhile, and the shutdown then has little to write.
            with suppress(TroubleError):
                self.server.sql("checkpoint", limit=30)
            with suppress(TroubleError):
                self.senders.note(self.server.sql(senders.QUERY))
            with suppress(OSError):
                self.store.stamp()
            self.report("stopping", "the server is shutting down")
        # Commits wait until a standby has ended, so it does not stop to write its buffers.
        self.server.stop(cleanly=primary, meanwhile=self.senders.end_all_but_standbys)

    def _is_dead_anywhere(self, incarnation: str) -> bool:
        return any(self.is_dead(host, incarnation) for host in self.others)

    def _follow_events(self) -> None:
        members = {self.settings.member(it) for it in self.others}
        while True:
            with suppress(safetimer.Error), self._agent.watch() as events:
                for event in events:
                    if isinstance(event, safetimer.Holder) and event.role == self.settings.role:
                        self.holder = event
                        self._waker.set()
                    elif isinstance(event, safetimer.Report) and event.member in members:
                        self._waker.set()
            time.sleep(0.1)

    def _feed_watchdog(self) -> None:
        """`run` takes a member for ready only from its first notification."""
        period, pulse = self.settings.stall_ms / 1000, Pulse(self.server)
        address = os.environ["NOTIFY_SOCKET"]
        address = "\0" + address[1:] if address.startswith("@") else address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            while True:
                if self._disk_has_hung(max(DISK_STALL, period)):
                    say(f"a write to {self.server.data} hangs, so the standby must take over")
                    return
                if self._stopping or self.awaits_start or pulse.beats(period):
                    line.sendto(b"WATCHDOG=1", address)
                time.sleep(min(period / 5, 1))

    def _disk_has_hung(self, limit: float) -> bool:
        """With no standby to take over, ending the server would only add to the outage."""
        since, own = self._writing_since, self.gossip.status
        if since is None or self.clock.now() - since <= limit:
            return False
        return any(own.vouches(it.incarnation) for it in self.gossip.peers().values())

    def _await_role(self) -> None:
        try:
            self._role = self.member.acquire(self.settings.role)
        except safetimer.Error as error:
            say(f"cannot stand for the role: {error}")
            os._exit(1)
        self.epoch, self.granted = self._role.epoch, True
        self._waker.set()
