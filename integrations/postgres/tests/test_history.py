import unittest

from safetimer_postgres.history import Copy, History, Kinship, kinship, parse_forks
from safetimer_postgres.trouble import TroubleError

PRIMARY = History("s", 5, {1: 100, 2: 200})


def judged(timeline, forks, reach, system="s"):
    return kinship(Copy(History(system, timeline, forks), reach), PRIMARY)


class Histories(unittest.TestCase):
    def test_a_copy_that_stops_short_of_every_fork_is_an_ancestor(self):
        self.assertIs(judged(1, {}, {1: 99}), Kinship.ANCESTOR)
        self.assertIs(judged(2, {1: 100}, {1: 99, 2: 199}), Kinship.ANCESTOR)
        self.assertIs(judged(5, PRIMARY.forks, {5: 9000}), Kinship.ANCESTOR)

    def test_one_record_at_a_fork_is_too_many(self):
        self.assertIs(judged(2, {1: 100}, {2: 200}), Kinship.OVERRAN)

    def test_the_primarys_history_file_does_not_excuse_wal_from_past_a_fork(self):
        self.assertIs(judged(5, PRIMARY.forks, {2: 250, 5: 0}), Kinship.OVERRAN)

    def test_a_timeline_is_known_by_its_forks_and_not_by_its_number(self):
        self.assertIs(judged(2, {1: 90}, {2: 150}), Kinship.BRANCHED)
        self.assertIs(judged(5, {1: 100}, {5: 150}), Kinship.BRANCHED)
        self.assertIs(judged(3, PRIMARY.forks, {3: 250}), Kinship.BRANCHED)
        self.assertIs(judged(6, PRIMARY.forks | {5: 300}, {6: 300}), Kinship.BRANCHED)

    def test_another_system_is_unrelated_whatever_its_timelines(self):
        self.assertIs(judged(1, {}, {1: 99}, system="t"), Kinship.UNRELATED)

    def test_a_history_file_is_read_whole_or_refused(self):
        content = b"1\t0/64\tno recovery target\n\n# note\n2\t1/C8\tat restore point \xff\n"
        self.assertEqual(parse_forks(content), {1: 100, 2: (1 << 32) + 200})
        for damaged in (b"1\n", b"1\t64\n", b"one\t0/64\n"):
            with self.assertRaisesRegex(TroubleError, "damaged"):
                parse_forks(damaged)
