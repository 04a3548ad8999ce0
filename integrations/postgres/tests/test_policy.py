import itertools
import unittest
from dataclasses import replace

from safetimer_postgres.policy import Status, Step, decide, find_primary, is_behind
from safetimer_postgres.record import Part, Record

BOTH = (False, True)
HEIRS = ((), ("b",), ("b", "c"), ("a", "b", "c"))
RECORDS = [Record(part, "x", 5, heirs) for part in Part for heirs in HEIRS]
ANSWERS = [None] + [
    Status("p", lineage, epoch, candidate, port, succession=succession)
    for lineage in ("", "x")
    for epoch, succession in ((4, 4), (5, 5), (6, 5), (6, 6))
    for candidate, port in ((False, 0), (True, 0), (True, 5432))
]
PEERS = [
    {host: it for host, it in zip("bc", pair, strict=True) if it}
    for pair in itertools.product(ANSWERS, repeat=2)
]


def cases(*steps):
    every = itertools.product(RECORDS, BOTH, ["a"], PEERS)
    found = [(case[0], case[1], case[3]) for case in every if decide(*case)[0] in steps]
    assert found
    return found


class Policy(unittest.TestCase):
    def test_only_the_last_primary_with_its_own_data_stands_unforced(self):
        for mine, old_copy, peers in cases(Step.STAND):
            self.assertEqual((mine.part, old_copy), (Part.PRIMARY, False))
            for heir in set(mine.heirs) - {"a"}:
                self.assertEqual(peers[heir].lineage, mine.lineage)
            self.assertFalse(any(it.candidate or it.epoch > mine.epoch for it in peers.values()))

    def test_it_needs_no_word_from_a_host_that_could_not_succeed_it(self):
        mine = Record(Part.PRIMARY, "x", 5, ("b",))
        self.assertIs(decide(mine, False, "a", {"b": Status("b1", "x", 5)})[0], Step.STAND)

    def test_no_data_is_changed_for_a_primary_of_another_history(self):
        for mine, _, peers in cases(Step.REWIND, Step.FOLLOW, Step.COPY):
            primary = peers[find_primary(peers)]
            if mine.part is not Part.COPY_ORDERED:
                self.assertTrue(primary.lineage == mine.lineage and primary.epoch >= mine.epoch)

    def test_only_a_host_whose_primary_was_succeeded_is_rewound_and_no_old_copy(self):
        for mine, old_copy, peers in cases(Step.REWIND):
            succeeded = peers[find_primary(peers)].succession > mine.epoch
            self.assertFalse(old_copy)
            self.assertTrue(mine.part is Part.PRIMARY or (mine.part is Part.STANDBY and succeeded))
        for mine, _, _ in cases(Step.FOLLOW):
            self.assertIn(mine.part, (Part.PRIMARY, Part.STANDBY))

    def test_force_gives_way_only_to_another_candidate(self):
        for peers in PEERS:
            step, _ = decide(Record(Part.STANDBY, "x", 5, forced=True), True, "a", peers)
            self.assertEqual(step is Step.STAND, not any(it.candidate for it in peers.values()))

    def test_only_more_wal_from_the_same_tenure_shows_that_a_primary_was_restored(self):
        own = Status("a", "x", 5, timeline=3, last_record=100)
        ahead = replace(own, last_record=101)
        self.assertTrue(is_behind(own, ahead))
        for peer in (own, replace(ahead, timeline=2), replace(ahead, epoch=4)):
            self.assertFalse(is_behind(own, peer))
