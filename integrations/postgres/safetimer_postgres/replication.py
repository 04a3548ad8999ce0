"""What the primary's server says of its replication."""

import json
from dataclasses import dataclass, field

# A standby that has run past a fork reports positions on its own branch. It is sent nothing
# beyond the fork, so only what it was sent counts.
QUERY = """select json_build_object(
  'flushed', pg_current_wal_flush_lsn() - '0/0',
  'names', current_setting('synchronous_standby_names'),
  'waiting', (select count(*) from pg_stat_activity where wait_event = 'SyncRep'),
  'streams', (select json_object_agg(application_name, json_build_array(
      least(coalesce(flush_lsn, '0/0'), coalesce(sent_lsn, '0/0')) - '0/0',
      least(coalesce(replay_lsn, '0/0'), coalesce(sent_lsn, '0/0')) - '0/0',
      coalesce(sent_lsn, '0/0') - '0/0',
      coalesce(extract(epoch from replay_lag), 0),
      sync_priority > 0) order by backend_start)
    from pg_stat_replication where state = 'streaming'))"""


@dataclass(frozen=True)
class Stream:
    """One WAL sender. `delay` is that of replay, in seconds. It `counts` if commits wait for it."""

    flushed: int = 0
    replayed: int = 0
    sent: int = 0
    delay: float = 0
    counts: bool = False


@dataclass(frozen=True)
class Replication:
    """`waiting` counts the commits that wait for a standby."""

    flushed: int
    names: str
    streams: dict[str, Stream] = field(default_factory=dict)
    waiting: int = 0

    @staticmethod
    def parse(text: str) -> "Replication":
        table = json.loads(text)
        streams = {name: Stream(*it) for name, it in (table["streams"] or {}).items()}
        return Replication(table["flushed"], table["names"], streams, table["waiting"])

    def stream(self, name: str) -> Stream:
        return self.streams.get(name, Stream())

    def lags(self, name: str) -> list[float]:
        """As `Status.lags` has them."""
        stream = self.stream(name)
        unflushed, unreplayed = (
            max(0, self.flushed - it) for it in (stream.flushed, stream.replayed)
        )
        return [unflushed, unreplayed, round(stream.delay, 3) if unreplayed else 0]
