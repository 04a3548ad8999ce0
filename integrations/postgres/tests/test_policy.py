import itertools
import unittest
from dataclasses import replace

from safetimer_postgres.policy import Status, Step, decide, is_behind
from safetimer_postgres.record import Part, Record

BOTH = (False, True)
RECORDS = [Record(part, "x", 5, alone) for part in Part for alone in BOTH]
PEERS = [None] + [
    Status("p", lineage, epoch, candidate, port)
    for lineage in ("", "x", "y")
    for epoch in (4, 5, 6)
    for candidate, port in ((False, 0), (True, 0), (True, 5432))
]


def cases(*steps):
    every = itertools.product(RECORDS, BOTH, PEERS)
    found = [case for case in every if decide(*case)[0] in steps]
    assert found
    return found


class Policy(unittest.TestCase):
    def test_only_the_last_primary_with_its_own_data_stands_unforced(self):
        for mine, old_copy, peer in cases(Step.STAND):
            self.assertEqual((mine.part, old_copy), (Part.PRIMARY, False))
            self.assertTrue(mine.alone or (peer and peer.lineage == mine.lineage))
            self.assertFalse(peer and (peer.candidate or peer.epoch > mine.epoch))

    def test_no_data_is_changed_for_a_primary_of_another_history(self):
        for mine, _, peer in cases(Step.REWIND, Step.FOLLOW, Step.COPY):
            self.assertTrue(peer.serves_on)
            if mine.part is not Part.COPY_ORDERED:
                self.assertTrue(peer.lineage == mine.lineage and peer.epoch >= mine.epoch)

    def test_a_half_rewound_directory_or_an_old_copy_is_not_rewound(self):
        for mine, old_copy, _ in cases(Step.REWIND):
            self.assertEqual((mine.part, old_copy), (Part.PRIMARY, False))
        for mine, _, _ in cases(Step.FOLLOW):
            self.assertIn(mine.part, (Part.PRIMARY, Part.STANDBY))

    def test_force_gives_way_only_to_another_candidate(self):
        for peer in PEERS:
            step, _ = decide(Record(Part.STANDBY, "x", 5, forced=True), True, peer)
            self.assertEqual(step is Step.STAND, not (peer and peer.candidate))

    def test_only_more_wal_from_the_same_tenure_shows_that_a_primary_was_restored(self):
        own = Status("a", "x", 5, timeline=3, last_record=100)
        ahead = replace(own, last_record=101)
        self.assertTrue(is_behind(own, ahead))
        for peer in (None, own, replace(ahead, timeline=2), replace(ahead, epoch=4)):
            self.assertFalse(is_behind(own, peer))
