"""The command of `safetimer run`: it takes a host from stopped to standby, and on to primary."""

import signal
from dataclasses import replace

from . import rejoin
from .archive import Archive
from .history import Kinship, format_lsn
from .life import Life, OverError
from .partner import STALL
from .policy import CLONE, Status, Step, decide, is_behind
from .record import Part
from .senders import COPY_PREFIX
from .settings import Settings
from .standing import Standing
from .tenure import Tenure
from .trouble import TroubleError, say
from .upstream import Upstream
from .wal import Wal

RETRY = 5.0
SLOW_START = 30.0
SLOW_REPLAY = 2.0
STRAYED = (
    "the server was started by hand and left its timeline, perhaps for one from the archive that "
    "lacks commits; `force` the host with the best data"
)


class StopSignal(BaseException):
    """It may come between any two statements, as a crash may."""


def keep(settings: Settings) -> int:
    life = Life(settings)

    def on_signal(*_: object) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        raise StopSignal

    try:
        signal.signal(signal.SIGHUP, lambda *_: life.server.signal(signal.SIGHUP))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, on_signal)
        while not life.granted:
            take_step(life)
        Tenure(life).serve()
    except StopSignal:
        life.stop()
    except OverError as reason:
        say(str(reason))
        return 1
    return 0


def take_step(life: Life) -> None:
    heard = life.peer.heard()
    peer, record = heard.status if heard else None, life.store.record
    if peer and (peer.serves_on or (peer.epoch > record.epoch and not record.forced)):
        # These claims must not come back when the other host is next silent.
        life.save(replace(record, alone=False, forced=False))
    old_copy = life.store.is_old_copy() or is_behind(life.peer.status, peer)
    step, reason = decide(life.store.record, old_copy, peer)
    unopposed, _ = decide(life.store.record, old_copy, peer and replace(peer, candidate=False))
    is_needed = unopposed is Step.STAND and peer is not None and peer.state == "standby-blocked"
    could_resume = is_needed and not may_have_strayed(life)
    life.peer.status = replace(life.peer.status, could_resume=could_resume)
    if step is Step.STAND and may_have_strayed(life):
        life.report("waiting", STRAYED)
        life.pause(RETRY)
    elif step is Step.STAND:
        resume(life, reason)
    elif step is Step.WAIT or peer is None:
        life.report("waiting", reason)
        life.pause(0.1)
    else:
        join(life, step, reason, peer)


def may_have_strayed(life: Life) -> bool:
    """Started by hand, a server follows the archive's newest timeline, and drops its later WAL."""
    record = life.store.record
    if record.forced or not record.timeline:
        return False
    moved = Wal(life.server).current > record.timeline
    return moved and bool(life.server.setting("restore_command"))


def resume(life: Life, reason: str) -> None:
    def pause(seconds: float) -> None:
        if (heard := life.peer.heard()) and heard.status.serves_on:
            raise OverError("the other host has become primary")
        life.pause(seconds)

    # Replay can take hours, and the other host must not be forced for want of a candidate.
    life.peer.status = replace(life.peer.status, candidate=True)
    life.report("resuming", reason)
    life.server.start("", Wal(life.server).history().timeline)
    began = life.clock.now()
    while not life.server.can_be_promoted():
        slow = life.clock.now() - began > SLOW_REPLAY
        if slow:
            life.report("resuming", f"{reason}; the server is replaying its WAL")
        pause(0.2 if slow else 0.02)
    life.stand()
    while not life.granted:
        pause(0.1)


def join(life: Life, step: Step, reason: str, primary: Status) -> None:
    try:
        upstream = Upstream(life.server, life.other, primary.serves_on)
    except TroubleError as error:
        life.report("catching-up", f"it cannot log in to the primary's server: {error}")
        life.pause(1)
        return
    try:
        prepare(life, step, reason, primary, upstream)
    except (TroubleError, OSError) as error:
        will_copy = step is Step.COPY or life.store.record.part is Part.REWINDING
        life.report("stuck", f"{error}" if will_copy else f"{error}; {CLONE}")
        life.pause(RETRY)
    else:
        follow(life, upstream, primary)
    if not life.granted:
        life.tell_position()


def prepare(life: Life, step: Step, reason: str, primary: Status, upstream: Upstream) -> None:
    """Returns only with proof that the data directory is in the primary's past."""
    server = life.server
    server.refuse_stranger()
    if step is not Step.COPY and not server.is_barred():
        raise TroubleError(f"{server.data} has no standby.signal, so it may have taken writes")
    if step is Step.REWIND:
        life.report("rewinding", reason)
        server.bar_primary()
        if upstream.kinship(Wal(server)) is Kinship.OVERRAN:
            rejoin.rewind(server, life.store, upstream.conninfo)
            # pg_rewind does not look. The record still says that the rewind has not finished.
            if (missing := Wal(server).first_missing()) is not None:
                raise TroubleError(f"the primary no longer has the WAL at {format_lsn(missing)}")
    elif step is Step.COPY:
        life.report("copying", reason)
        name = f"{COPY_PREFIX}{life.member.incarnation}"
        rejoin.copy(server, f"{upstream.conninfo} application_name={name}")
    server.bar_primary()
    wal = Wal(server)
    if (found := upstream.kinship(wal)) is not Kinship.ANCESTOR:
        raise TroubleError(f"{server.data} {found.value}")
    wal.add_history(upstream.history, upstream.history_file)
    rejoin.drop_slots(server)
    Archive(server).disown()
    record = replace(life.store.record, lineage=primary.lineage, epoch=primary.epoch)
    life.save(replace(record, part=Part.STANDBY, stamp=0))


def follow(life: Life, upstream: Upstream, primary: Status) -> None:
    """Returns with the role, or with the server stopped."""
    conninfo = f"{upstream.conninfo} application_name={life.member.incarnation}"
    life.server.start(conninfo, upstream.history.timeline)
    began = heard_at = life.clock.now()
    while True:
        if heard := life.peer.heard():
            heard_at = life.clock.now()
        silent = life.clock.now() - heard_at > STALL
        if silent or (heard and heard.status.incarnation != primary.incarnation):
            life.server.stop(cleanly=False)
            return
        refuse_promotion_by_hand(life)
        if heard and life.peer.accept_vouch(heard):
            life.unarchived = (heard.status.unarchived, upstream.history.timeline)
            break
        slow = life.clock.now() - began > SLOW_START
        hint = f"; if PostgreSQL's log shows that it cannot, {CLONE}" if slow else ""
        life.report("catching-up", f"it cannot be promoted yet{hint}")
        life.pause(0.1)
    life.stand()
    stand_by(life, primary)


def stand_by(life: Life, primary: Status) -> None:
    # A primary that has failed must lose the role before its standby gives up on it.
    patience = STALL + life.settings.stall_ms / 1000 + 2 * life.member.timeout
    vouched_at, last = life.clock.now(), None
    standing = Standing(life.member.incarnation)
    while not life.granted:
        refuse_promotion_by_hand(life)
        if obstacle := standing.obstacle():
            life.report("standby-blocked", f"it has every acknowledged commit, but {obstacle}")
        else:
            life.report("standby", "it has every acknowledged commit")
        heard = life.peer.heard()
        if heard and heard.status.incarnation == primary.incarnation:
            if heard.status.vouches_for != life.member.incarnation:
                raise OverError("replication has stalled, and the primary must go on alone")
            if heard is not last:
                life.unarchived = (heard.status.unarchived, life.unarchived[1])
                vouched_at, last = life.clock.now(), heard
        elif heard and heard.status.candidate:
            raise OverError("the other host is taking the role")
        elif heard and heard.status.could_resume and standing.in_maintenance:
            raise OverError("this host is in maintenance, so the last primary must resume")
        elif life.clock.now() - vouched_at > patience and not life.peer_is_dead(
            primary.incarnation
        ):
            raise OverError("the primary lives but is out of reach, and must go on alone")
        life.pause(0.1)


def refuse_promotion_by_hand(life: Life) -> None:
    if life.server.phase() == "ready":
        raise OverError("the standby was promoted without the role")
