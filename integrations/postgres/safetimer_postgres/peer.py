"""The hosts ask each other for their status, in signed UDP datagrams."""

import dataclasses
import hmac
import json
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .policy import Status
from .settings import Settings, datagram_socket

INTERVAL = 0.1
SETTLED = ("primary", "standby")
SILENCE = 1.0
LARGEST = 16384


def signature(settings: Settings, body: bytes) -> bytes:
    return hmac.digest(settings.password.encode(), b"safetimer-postgres 1" + body, "sha256")


def seal(settings: Settings, **message: object) -> bytes:
    body = json.dumps(message).encode()
    return signature(settings, body) + body


def unseal(settings: Settings, datagram: bytes) -> dict[str, Any]:
    """Empty unless the sender knows the password."""
    if not hmac.compare_digest(datagram[:32], signature(settings, datagram[32:])):
        return {}
    return dict(json.loads(datagram[32:]))


def ask(
    settings: Settings, host: str, asker: tuple[str, str] = ("", ""), patience: float = SILENCE
) -> Status | None:
    """A status from after this call began.

    An `asker` that acts on it must give its host and its incarnation.
    """
    nonce = secrets.token_hex(16)
    with datagram_socket(host) as line, suppress(OSError):
        line.settimeout(patience)
        line.connect((host, settings.port))
        line.send(seal(settings, nonce=nonce, to=host, origin=asker[0], asker=asker[1]))
        reply = unseal(settings, line.recv(LARGEST))
        if reply.get("answers") == nonce:
            known = {it.name for it in dataclasses.fields(Status)}
            return Status(**{name: reply[name] for name in known & reply.keys()})
    return None


def ask_all(settings: Settings, hosts: list[str]) -> dict[str, Status]:
    """Leaves out those that do not answer."""
    with ThreadPoolExecutor(len(hosts)) as pool:
        answers = zip(hosts, pool.map(lambda it: ask(settings, it), hosts), strict=True)
    return {host: status for host, status in answers if status}


@dataclass(frozen=True)
class Heard:
    status: Status
    asked_at: float


class Gossip:
    """Answers with this incarnation's `status`, and keeps asking for the other hosts'."""

    def __init__(self, settings: Settings, status: Status) -> None:
        self.status = status
        self._settings = settings
        self._lock = threading.Lock()
        self._askers: dict[tuple[str, str], float] = {}
        self._heard: dict[str, Heard] = {}

    def start(self, own: str, others: list[str]) -> None:
        self._socket = datagram_socket(own)
        self._socket.bind((own, self._settings.port))
        threading.Thread(target=self._serve, args=(own,), daemon=True).start()
        for other in others:
            threading.Thread(target=self._poll, args=(own, other), daemon=True).start()
        give_up = time.monotonic() + SILENCE
        while len(self._heard) < len(others) and time.monotonic() < give_up:
            time.sleep(INTERVAL / 5)

    def tell(self, **changes: Any) -> None:
        with self._lock:
            if any(getattr(self.status, name) != it for name, it in changes.items()):
                self.status = dataclasses.replace(self.status, **changes)

    def heard(self, host: str) -> Heard | None:
        heard = self._heard.get(host)
        return heard if heard and time.monotonic() - heard.asked_at < SILENCE else None

    def peers(self) -> dict[str, Status]:
        return {host: it.status for host in self._settings.hosts if (it := self.heard(host))}

    def answer(self, origin: str, asker: str) -> Status:
        with self._lock:
            now = time.monotonic()
            self._askers = {it: at for it, at in self._askers.items() if now - at < 60}
            if asker:
                self._askers[origin, asker] = now
            return self.status

    def accept_vouch(self, host: str, heard: Heard) -> bool:
        """Becomes a candidate, if the primary's word is for this incarnation and is still good.

        It is not if the primary has since restarted and been told that this host is no candidate,
        because it then goes on alone. An asker that does not name its host may be that one.
        """
        with self._lock:
            since = (it for it, at in self._askers.items() if at >= heard.asked_at)
            rivals = {asker for origin, asker in since if origin in (host, "")}
            good = (
                heard.status.vouches(self.status.incarnation)
                and rivals <= {heard.status.incarnation}
                and time.monotonic() - heard.asked_at < SILENCE
            )
            if good:
                self.status = dataclasses.replace(self.status, candidate=True)
            return good

    def _serve(self, own: str) -> None:
        while True:
            with suppress(OSError):
                datagram, sender = self._socket.recvfrom(LARGEST)
                question = unseal(self._settings, datagram)
                if question.get("to") == own:
                    status = self.answer(question.get("origin", ""), question["asker"])
                    reply = seal(self._settings, answers=question["nonce"], **vars(status))
                    self._socket.sendto(reply, sender)

    def _poll(self, own: str, other: str) -> None:
        while True:
            asked_at = time.monotonic()
            if status := ask(self._settings, other, (own, self.status.incarnation), SILENCE / 2):
                self._heard[other] = Heard(status, asked_at)
            is_calm = status and status.state in SETTLED and self.status.state in SETTLED
            time.sleep(INTERVAL * (2 if is_calm else 1))
