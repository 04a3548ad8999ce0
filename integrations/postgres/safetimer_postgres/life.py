"""One incarnation: its server, its record, and its ties to the agent and the other host."""

import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

import safetimer

from .peer import Peer
from .policy import Status
from .record import Record, Store
from .server import Server
from .settings import Settings
from .trouble import TroubleError, say


class OverError(Exception):
    """The incarnation must end. `safetimer run` then starts another."""


class Life:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        own, self.other = settings.sides()
        self.store = Store(settings, wait=True)
        self.server = Server(settings, self.store.lock)
        self.server.refuse_stranger()
        self._agent = safetimer.Agent()
        self.member = self._agent.attach()
        record = self.store.record
        self.peer = Peer(settings, Status(self.member.incarnation, record.lineage, record.epoch))
        self.granted = False
        self.epoch: int | None = None
        self._news = threading.Event()
        self._stopping = False
        self.peer.start(own, self.other)

    def save(self, record: Record) -> None:
        self.store.save(record)
        self.peer.status = replace(self.peer.status, lineage=record.lineage, epoch=record.epoch)

    def report(self, state: str, detail: str) -> None:
        if (state, detail) != (self.peer.status.state, self.peer.status.detail):
            self.peer.status = replace(self.peer.status, state=state, detail=detail)
            say(f"{state}: {detail}")

    def pause(self, seconds: float) -> None:
        """Ends early when the role is granted."""
        if self._news.wait(seconds):
            self._news.clear()
        if self.server.process and (code := self.server.process.poll()) is not None:
            raise OverError(f"PostgreSQL exited with code {code}")

    def peer_is_dead(self, incarnation: str) -> bool:
        with suppress(safetimer.Error):
            return self._agent.check(self.settings.member(self.other), incarnation).is_dead
        return False

    def stand(self) -> None:
        """Stands for the role. There is no way back but the end of the incarnation."""
        self.peer.status = replace(self.peer.status, candidate=True)
        threading.Thread(target=self._feed_watchdog, daemon=True).start()
        threading.Thread(target=self._await_role, daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        primary = self.granted and self.server.phase() == "ready"
        if primary:
            # Clients are still served meanwhile, and the shutdown then has little to write.
            with suppress(TroubleError):
                self.server.sql("checkpoint", limit=30)
        # Commits wait until a standby has ended, so it does not stop to write its buffers.
        self.server.stop(cleanly=primary)

    def _feed_watchdog(self) -> None:
        """`run` takes a member for ready only from its first notification."""
        period = self.settings.stall_ms / 1000
        address = os.environ["NOTIFY_SOCKET"]
        address = "\0" + address[1:] if address.startswith("@") else address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            while True:
                if self._stopping or self.server.answers(period):
                    line.sendto(b"WATCHDOG=1", address)
                time.sleep(min(period / 5, 1))

    def _await_role(self) -> None:
        try:
            self._role = self.member.acquire(self.settings.role)
        except safetimer.Error as error:
            say(f"cannot stand for the role: {error}")
            os._exit(1)
        self.epoch, self.granted = self._role.epoch, True
        self._news.set()
