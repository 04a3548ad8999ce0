"""A host's time as the standby of one primary. It ends with the role, or with the incarnation.

The primary may have vouched for it at any moment, and then commits wait until it has ended.
"""

import shutil
import threading
from contextlib import suppress
from dataclasses import replace

from . import slots
from .carrier import Carrier
from .configuration import Recovery
from .life import Life, OverError
from .partner import STALL
from .peer import SILENCE, Heard
from .policy import CLONE, Status
from .promotion import Predecessor
from .record import Part
from .standing import Standing
from .trouble import TroubleError
from .upstream import Upstream
from .wal import Wal

SLOW_START = 30.0
CHECK_INTERVAL = 3.0
# A promotion copies a WAL file.
ROOM = 32 << 20
# Standbys restart for a new slot this far apart, so that one of them can always take over.
TURN = 15.0


class Following:
    def __init__(self, life: Life, upstream: Upstream, primary: Status) -> None:
        self._life = life
        self._upstream = upstream
        self._primary = primary
        self._last: Heard | None = None
        self._heard_at = life.clock.now()
        self._carrier = Carrier(life.server, upstream, lambda: self._primary.slots > 0)
        self._restart_at: float | None = None
        hot, feedback = self._carrier.install(), self._carrier.has_logical
        wants_slot, name = feedback or len(life.others) > 1, life.member.incarnation
        self._recovery = Recovery(
            upstream.history.timeline,
            conninfo=f"{upstream.conninfo} application_name={name}",
            slot=slots.own_name(name) if wants_slot else "",
            hot=hot,
            feedback=feedback,
            capacities=upstream.capacities() if hot else {},
        )

    def await_role(self) -> Predecessor:
        life = self._life
        life.gossip.tell(wants_slot=bool(self._recovery.slot))
        life.server.start(self._recovery)
        self._catch_up()
        if life.server.exceeds(self._recovery.capacities):
            # Its next start then replays nothing from the time when it needed more.
            life.server.sql("checkpoint", limit=0)
            raise OverError("the standby restarts, to lower max_connections or the like")
        life.save(replace(life.store.record, untried_copy=False))
        threading.Thread(target=self._carrier.keep_up, daemon=True).start()
        life.stand()
        life.server.invite_readers()
        self._stand_by()
        self._carrier.stop()
        timeline = self._upstream.history.timeline
        rivals = {host: it for host, it in self._primary.roster.items() if host != life.host}
        return Predecessor(rivals, self._primary.unarchived, timeline)

    def _listen(self) -> Heard | None:
        """The latest word of the primary's host, if that is fresh."""
        life, primary = self._life, self._primary
        if life.server.is_primary():
            raise OverError("the standby was promoted without the role")
        # A successor takes no commit until this incarnation has ended.
        holder, known = life.holder, (None, primary.incarnation, life.member.incarnation)
        is_usurped = holder and holder.incarnation not in known
        is_newer = holder and (holder.epoch or 0) > primary.epoch
        if (is_usurped and is_newer) or any(
            it.epoch > primary.epoch for it in life.gossip.peers().values()
        ):
            raise OverError("another host has taken the role, and this one will follow it")
        heard = life.gossip.heard(self._upstream.host)
        if heard and heard is not self._last and heard.status.incarnation == primary.incarnation:
            self._primary, self._last, self._heard_at = heard.status, heard, life.clock.now()
            # It could not ask a host that its settings lack whether that had been promoted.
            if heard.status.roster.keys() <= set(life.settings.hosts):
                life.gossip.tell(roster_serial=heard.status.roster_serial)
        return heard

    def _catch_up(self) -> None:
        life, host = self._life, self._upstream.host
        began = checked_at = self._heard_at = life.clock.now()
        while True:
            heard, now = self._listen(), life.clock.now()
            is_gone = heard and heard.status.incarnation != self._primary.incarnation
            if is_gone or now - self._heard_at > STALL:
                raise OverError("the primary was lost before this host had caught up")
            full = self._full_disk() if self._healthy_standbys() else ""
            if heard and not full and life.gossip.accept_vouch(host, heard):
                return
            is_streaming = life.host in self._primary.lags
            if heard and now - checked_at > CHECK_INTERVAL:
                with suppress(TroubleError, OSError):
                    self._restart_if_paused()
                    if not is_streaming:
                        self._copy_if_wal_is_gone()
                checked_at = self._heard_at = life.clock.now()
            is_idle = now - began > SLOW_START and not is_streaming
            hint = f"; if PostgreSQL's log shows that it cannot, {CLONE}" if is_idle else ""
            life.report("catching-up", f"it cannot be promoted yet{f': {full}' if full else hint}")
            life.pause(0.1)

    def _restart_if_paused(self) -> None:
        """Replay pauses where a primary had more capacities. The control file then has them."""
        is_open = self._recovery.hot and self._life.server.phase() == "ready"
        if is_open and self._life.server.sql("select pg_is_wal_replay_paused()") == "t":
            raise OverError("replay has paused, and the server must restart to go on")

    def _copy_if_wal_is_gone(self) -> None:
        """The archive may yet have it. And a copy that was too slow once would be so again."""
        life = self._life
        if life.store.record.untried_copy:
            return
        segment = Wal(life.server).last_segment()
        if self._upstream.has_segment(segment) or life.server.setting("restore_command"):
            return
        if Wal(life.server).last_segment() == segment:
            life.save(replace(life.store.record, part=Part.COPY_ORDERED))
            raise OverError("the primary no longer has the WAL that this host needs")

    def _full_disk(self) -> str:
        for path in (self._life.server.data / "pg_wal", self._life.settings.state_dir):
            if shutil.disk_usage(path).free < ROOM:
                return f"the disk of {path} is full; free some space"
        return ""

    def _healthy_standbys(self) -> list[Status]:
        return [it for it in self._life.gossip.peers().values() if it.state == "standby"]

    def _stand_by(self) -> None:
        life, host = self._life, self._upstream.host
        standing = Standing(life.member.incarnation, life.settings.role)
        while not life.granted:
            heard = self._listen()
            full = self._full_disk()
            life.gossip.tell(needs_primarys_vote=standing.needs_primarys_vote)
            self._report(standing.obstacle() or full)
            if full and self._healthy_standbys():
                raise OverError(f"it leaves the role to the other standbys, since {full}")
            if heard and heard.status.incarnation == self._primary.incarnation:
                if not heard.status.vouches(life.member.incarnation):
                    raise OverError(
                        "replication has stalled, and the primary must go on without it"
                    )
                self._restart_for_slots()
            elif heard and heard.status.candidate:
                raise OverError(f"{host} is taking the role")
            elif heard and heard.status.could_resume and standing.in_maintenance:
                raise OverError("this host is in maintenance, so the last primary must resume")
            elif self._has_lost_patience() and not life.is_dead(host, self._primary.incarnation):
                raise OverError("the primary lives but is out of reach, and must go on without it")
            life.pause(0.2)

    def _has_lost_patience(self) -> bool:
        """A primary that has failed must lose the role before its standby gives up on it."""
        life = self._life
        is_spare = any(it.hears_primary for it in self._healthy_standbys())
        patience = life.settings.stall_ms / 1000 + 2 * life.member.timeout
        return life.clock.now() - self._heard_at > patience + (SILENCE if is_spare else STALL)

    def _restart_for_slots(self) -> None:
        life, name = self._life, self._carrier.needs_restart()
        if not name:
            self._restart_at = None
        elif self._restart_at is None:
            standbys = [it for it in life.settings.hosts if it != self._upstream.host]
            self._restart_at = life.clock.now() + TURN * standbys.index(life.host)
        elif life.clock.now() >= self._restart_at:
            raise OverError(f"the standby restarts, to take a copy of the replication slot {name}")

    def _report(self, obstacle: str) -> None:
        life, uncarried = self._life, self._carrier.uncarried
        hears_primary = life.clock.now() - self._heard_at < SILENCE / 2
        life.gossip.tell(slots=len(uncarried), hears_primary=hears_primary)
        detail = "it has every acknowledged commit" + (f", but {obstacle}" if obstacle else "")
        for name, reason in list(uncarried.items())[:1]:
            more = f" and {len(uncarried) - 1} more" if len(uncarried) > 1 else ""
            detail += f"; it lacks the replication slot {name}{more}: {reason}"
        life.report("standby-blocked" if obstacle else "standby", detail)
