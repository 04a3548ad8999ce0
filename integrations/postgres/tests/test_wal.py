import tempfile
import unittest
from pathlib import Path

from safetimer_postgres.history import History, Kinship, format_forks, history_name, kinship
from safetimer_postgres.wal import PAGE_HEADER, Wal


class Server:
    """Its last checkpoint is on timeline 2 at 0x200, and its last record there at 0x300."""

    def __init__(self, data: Path) -> None:
        self.data = data

    def control(self) -> dict[str, str]:
        return {
            "Database system identifier": "s",
            "Bytes per WAL segment": str(16 << 20),
            "WAL block size": "8192",
            "Latest checkpoint location": "0/200",
            "Latest checkpoint's TimeLineID": "2",
            "Minimum recovery ending location": "0/0",
            "Min recovery ending loc's timeline": "0",
        }


class Timelines(unittest.TestCase):
    def setUp(self) -> None:
        data = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.directory = data / "pg_wal"
        self.directory.mkdir()
        self.wal = Wal(Server(data))
        self.wal.last_record = lambda timeline: {2: 0x300}.get(timeline, 0)
        self.plant(2, {1: 0x100})

    def plant(self, timeline: int, forks: dict[int, int], *, wal: bool = False) -> History:
        (self.directory / history_name(timeline)).write_text(format_forks(forks))
        if wal:
            segment = self.directory / f"{timeline:08X}{0:016X}"
            segment.write_bytes(PAGE_HEADER.pack(0, 0, timeline, 0))
        return History("s", timeline, forks)

    def test_an_interrupted_promotion_is_taken_up_whatever_newer_files_do_not_fit(self) -> None:
        interrupted = self.plant(3, {1: 0x100, 2: 0x340}, wal=True)
        self.plant(4, {1: 0x100, 2: 0x200})
        self.plant(5, {1: 0x100, 2: 0x300})
        self.plant(6, {1: 0x90, 2: 0x340})
        self.plant(7, {1: 0x100})
        self.plant(8, {})
        self.assertEqual(self.wal.history(), interrupted)

    def test_the_primarys_file_does_not_hide_wal_of_another_timeline(self) -> None:
        self.plant(3, {1: 0x100, 2: 0x340}, wal=True)
        primary = self.plant(4, {1: 0x100, 2: 0x900})
        self.assertIs(kinship(self.wal.survey(), primary), Kinship.BRANCHED)

    def test_foreign_wal_matters_only_under_a_number_that_the_primary_uses(self) -> None:
        self.plant(3, {1: 0x100, 2: 0x180}, wal=True)
        for timeline, found in ((3, Kinship.BRANCHED), (4, Kinship.ANCESTOR)):
            primary = History("s", timeline, {1: 0x100, 2: 0x900})
            self.assertIs(kinship(self.wal.survey(), primary), found)

    def test_an_old_primary_that_fetched_its_successors_files_has_only_overrun(self) -> None:
        for fork in (0x180, 0x280):
            primary = self.plant(3, {1: 0x100, 2: fork}, wal=True)
            self.assertIs(kinship(self.wal.survey(), primary), Kinship.OVERRAN)

    def test_a_foreign_file_gives_way_to_the_primarys_past(self) -> None:
        self.plant(3, {1: 0x100, 2: 0x180})
        forks = {1: 0x100, 2: 0x900, 3: 0xA00}
        self.wal.add_history(History("s", 4, forks), format_forks(forks).encode())
        self.assertEqual(self.wal.read(history_name(3)), b"1\t0/100\n2\t0/900\n")
