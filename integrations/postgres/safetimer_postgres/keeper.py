"""The command of `safetimer run`: it takes a host from stopped to standby, and on to primary."""

import signal
from dataclasses import replace

from . import rejoin, slots
from .archive import Archive
from .configuration import Recovery
from .following import Following
from .history import Kinship, format_lsn
from .life import Life, OverError
from .policy import CLONE, Status, Step, decide, find_primary, is_behind
from .promotion import promote, start_again
from .record import Part
from .senders import COPY_PREFIX
from .settings import Settings
from .tenure import Tenure
from .trouble import TroubleError, say
from .upstream import Upstream
from .wal import Wal

RETRY = 5.0
LONGEST_RETRY = 60.0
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
    """Once the role is granted, this returns with the server as the primary."""
    peers, record = life.gossip.peers(), life.store.record
    primary = find_primary(peers)
    if primary or (any(it.epoch > record.epoch for it in peers.values()) and not record.forced):
        # These claims must not come back when the other hosts are next silent.
        record = replace(record, heirs=tuple(life.settings.hosts), forced=False)
        life.save(record)
    is_outrun = any(is_behind(life.gossip.status, it) for it in peers.values())
    old_copy = life.store.is_old_copy() or (is_outrun and record.part is Part.PRIMARY)
    step, reason = decide(record, old_copy, life.host, peers)
    blocked = {host for host, it in peers.items() if it.state == "standby-blocked"}
    aside = {host: replace(peers[host], candidate=False) for host in blocked}
    is_needed = blocked and decide(record, old_copy, life.host, peers | aside)[0] is Step.STAND
    life.gossip.tell(could_resume=bool(is_needed) and not may_have_strayed(life))
    if step is Step.STAND and may_have_strayed(life):
        life.report("waiting", STRAYED)
        life.pause(RETRY)
    elif step is Step.STAND:
        resume(life, reason)
    elif step is Step.WAIT or not primary:
        life.report("waiting", reason)
        life.pause(0.1)
    elif (theirs := peers[primary].offers) not in ("", ours := life.settings.offer()):
        mend = "correct `role` or `address` in postgres.toml, and restart the unit"
        life.report(
            "waiting", f"this host is set up for {ours}, but {primary} for {theirs}; {mend}"
        )
        life.pause(1)
    else:
        join(life, step, reason, primary, peers[primary])


def may_have_strayed(life: Life) -> bool:
    """Started by hand, a server follows the archive's newest timeline, and drops its later WAL."""
    record = life.store.record
    if record.forced or not record.timeline:
        return False
    moved = Wal(life.server).current > record.timeline
    return moved and bool(life.server.setting("restore_command"))


def resume(life: Life, reason: str) -> None:
    def pause(seconds: float) -> None:
        if primary := find_primary(life.gossip.peers()):
            raise OverError(f"{primary} has become primary")
        life.pause(seconds)

    # Replay can take hours, and no other host must be forced for want of a candidate.
    life.gossip.tell(candidate=True)
    life.report("resuming", reason)
    server = life.server
    slots.remove(server, slots.OWN_PREFIX)
    life.awaits_start = must_skip_recovery(life)
    if not life.awaits_start:
        # From version 16, only a hot standby starts with a logical slot.
        hot = server.version() >= 16 and bool(slots.stored(server))
        server.start(Recovery(Wal(server).history().timeline, hot=hot))
    began = life.clock.now()
    while not (life.awaits_start or server.can_be_promoted()):
        slow = life.clock.now() - began > SLOW_REPLAY
        if slow:
            life.report("resuming", f"{reason}; the server is replaying its WAL")
        pause(0.2 if slow else 0.02)
    life.stand()
    while not life.granted:
        pause(0.1)
    if life.awaits_start:
        start_again(life)
    else:
        promote(life, None)


def must_skip_recovery(life: Life) -> bool:
    """Recovery empties unlogged tables, and a hot standby cannot lower max_connections.

    Otherwise a new timeline is safer, since it shows up a primary that was restored.
    """
    server, record = life.server, life.store.record
    is_as_left = not record.forced and record.timeline in (0, Wal(server).current)
    gains = life.settings.standby_reads or slots.stored(server) or server.has_unlogged_tables()
    return is_as_left and bool(gains) and server.control_state() == "shut down"


def join(life: Life, step: Step, reason: str, host: str, primary: Status) -> None:
    try:
        upstream = Upstream(life.server, host, primary.serves_on)
    except TroubleError as error:
        life.report("catching-up", f"it cannot log in to the primary's server: {error}")
        life.pause(1)
        return
    try:
        prepare(life, step, reason, primary, upstream)
        following = Following(life, upstream, primary)
    except (TroubleError, OSError) as error:
        will_copy = life.store.record.part in (Part.COPY_ORDERED, Part.REWINDING)
        life.report("stuck", f"{error}" if will_copy else f"{error}; {CLONE}")
        # Each attempt at a copy costs the primary a checkpoint.
        life.failed_copies += step is Step.COPY
        life.pause(min(RETRY * life.failed_copies, LONGEST_RETRY) if will_copy else RETRY)
        life.tell_position()
    else:
        promote(life, following.await_role())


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
        record = life.store.record
        if found is Kinship.OVERRAN and record.untried_copy and primary.succession > record.epoch:
            # It was copied from the last primary, and never ran, so it cannot be rewound.
            life.save(replace(record, part=Part.COPY_ORDERED))
        raise TroubleError(f"{server.data} {found.value}")
    wal.add_history(upstream.history, upstream.history_file)
    Archive(server).disown()
    record = replace(life.store.record, lineage=primary.lineage, epoch=primary.epoch)
    record = replace(record, untried_copy=record.untried_copy or step is Step.COPY)
    life.save(replace(record, part=Part.STANDBY, stamp=0, succession=primary.succession))
