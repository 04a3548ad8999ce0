"""The cluster as its hosts describe it: for `status`, and as metrics. This reads no socket."""

from dataclasses import dataclass
from itertools import zip_longest

from .history import format_lsn
from .policy import Peers, Status

SILENT = Status(
    "",
    state="silent",
    detail="its unit is stopped or has no majority, it is out of reach, "
    "or its `password` or `port` differs from this host's",
)
PRIMARIES = ("primary", "primary-alone")
LAGS = {
    "flush_lag_bytes": "WAL that the primary has flushed and this standby has not",
    "replay_lag_bytes": "WAL that the primary has flushed and this standby has not replayed",
    "replay_lag_seconds": "How stale a read on this standby is",
}


@dataclass(frozen=True)
class Overview:
    hosts: list[str]
    answers: Peers

    def primary(self) -> str | None:
        serving = (host for host, it in self.answers.items() if it.state in PRIMARIES)
        return max(serving, key=lambda host: self.answers[host].epoch, default=None)

    def heirs(self) -> list[str]:
        """The hosts that would take over."""
        primary = self._of(self.primary())
        standbys = ((host, it) for host, it in self.answers.items() if it.state == "standby")
        return [host for host, it in standbys if primary.vouches(it.incarnation)]

    def outlives_host(self) -> bool:
        """Whether one would also if the primary's agent were lost with its server."""
        return any(not self.answers[it].needs_primarys_vote for it in self.heirs())

    def headline(self) -> str:
        primary, heirs = self.primary(), self.heirs()
        if heirs:
            rest = len(self.hosts) - 1 - len(heirs)
            others = f" {rest} more cannot yet; see below." if rest else ""
            if not self.outlives_host():
                others += (
                    " But if the primary's whole host failed, no majority would be left: "
                    "`safetimer status` names the watchers that are down."
                )
            takers = " or ".join(heirs)
            return (
                f"PROTECTED: {primary} is primary, and {takers} can take over with no loss.{others}"
            )
        if primary:
            return f"UNPROTECTED: {primary} is primary, and no other host could take over from it."
        for host, it in self.answers.items():
            if it.state in ("resuming", "promoting"):
                return f"DOWN: there is no primary yet. {host} is becoming one."
        if len(self.answers) < len(self.hosts):
            return "DOWN, or out of this host's reach: no host that answers is primary."
        return "DOWN: no host is primary. Each says why below."

    def text(self) -> str:
        lines = [self.headline()]
        for host in self.hosts:
            told, lags = self._of(host), self._lags(host)
            line = f"{host}  {told.state}: {told.detail}"
            if lags and lags[2] >= 0.1:
                line += f" (replay is {lags[2]:g} s and {lags[1] / 1e6:.2f} MB behind)"
            if told.state == "waiting" and told.timeline:
                end = format_lsn(told.last_record)
                line += f" (its WAL ends at {end}, on timeline {told.timeline})"
            lines.append("".join(it if it.isprintable() else "?" for it in line))
        return "\n".join(lines)

    def table(self) -> dict[str, object]:
        rows = [
            {"host": host, "state": self._of(host).state, "detail": self._of(host).detail}
            | dict(zip_longest(LAGS, self._lags(host) or []))
            for host in self.hosts
        ]
        summary = {"protected": bool(self.heirs()), "summary": self.headline()}
        return {"version": 1, **summary, "primary": self.primary(), "hosts": rows}

    def metrics(self, role: str) -> str:
        primary, heirs = self.primary(), self.heirs()
        lags = {host: it for host in self.hosts if (it := self._lags(host))}
        standbys = {h: it for h, it in self.answers.items() if it.state.startswith("standby")}
        gauges: list[tuple[str, str, dict[str, float]]] = [
            ("protected", "Whether a standby would take over with no loss", {"": bool(heirs)}),
            (
                "protected_from_host_loss",
                "Whether it would also have a majority without the primary's host",
                {"": self.outlives_host()},
            ),
            ("standbys_in_sync", "How many standbys would", {"": len(heirs)}),
            ("up", "Whether the host answers", {it: it in self.answers for it in self.hosts}),
            ("primary", "Whether it is the primary", {it: it == primary for it in self.hosts}),
            ("in_sync", "Whether it would take over", {it: it in heirs for it in self.hosts}),
            (
                "slots_missing",
                "Replication slots that a failover to this standby would lose",
                {host: it.slots for host, it in standbys.items()},
            ),
        ]
        for index, (name, meaning) in enumerate(LAGS.items()):
            gauges.append((name, meaning, {host: it[index] for host, it in lags.items()}))
        lines = []
        for short, meaning, values in gauges:
            name = f"safetimer_postgres_{short}"
            lines += [f"# HELP {name} {meaning}.", f"# TYPE {name} gauge"]
            for host, value in values.items():
                labels = f'role="{role}"' + (f',host="{host}"' if host else "")
                lines.append(f"{name}{{{labels}}} {+value}")
        return "\n".join(lines) + "\n"

    def _of(self, host: str | None) -> Status:
        return self.answers.get(host or "", SILENT)

    def _lags(self, host: str) -> list[float] | None:
        return self._of(self.primary()).lags.get(host)
