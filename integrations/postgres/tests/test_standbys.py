import unittest

from safetimer_postgres.configuration import standby_names
from safetimer_postgres.partner import STALL
from safetimer_postgres.policy import Status
from safetimer_postgres.replication import Replication, Stream
from safetimer_postgres.standbys import REMINDER, Standbys

HASTE = 1.5


class Primary:
    def __init__(self):
        self.names, self.heirs, self.dead = "", [], set()
        self.settled = self.succeeded = False

    def wait_for_standbys(self, names):
        self.names = standby_names(names)

    def begin_checkpoints(self):
        return lambda: self.settled

    def record_heirs(self, hosts):
        self.heirs = hosts

    def is_dead(self, _, incarnation):
        return incarnation in self.dead

    def still_holds_role(self):
        return not self.succeeded


class Story(unittest.TestCase):
    def setUp(self):
        self.primary = Primary()
        self.standbys = Standbys(self.primary, HASTE)
        self.now = 0

    def look(self, flushed, times=8, deaf=(), **positions):
        """Each incarnation has a position, or one for its flush and one for its replay."""
        for _ in range(times):
            self.standbys.declare_dead()
            streams, peers = {}, {}
            for name, position in positions.items():
                written, replayed = position if isinstance(position, tuple) else [position] * 2
                streams[name] = Stream(written, replayed, written, 0, name in self.primary.names)
                serial = 0 if name in deaf else self.standbys.roster_serial
                peers[name[0]] = Status(name, roster_serial=serial)
            seen = Replication(flushed, self.primary.names, streams)
            self.standbys.observe(self.now, seen, peers)

    def vouched(self):
        return " ".join(self.standbys.vouched().values())

    def promise(self, *names):
        self.primary.settled = True
        self.look(100, times=12, **dict.fromkeys(names, 100))
        self.assertEqual(self.vouched(), " ".join(names))
        self.assertEqual(self.primary.heirs, [it[0] for it in names])


class One(Story):
    def test_no_vouch_until_commits_wait_and_all_before_that_is_replayed(self):
        self.look(100, b1=100)
        self.assertEqual((self.primary.names, self.vouched()), ('"b1"', ""))
        self.primary.settled = True
        self.look(100, b1=100, times=1)
        self.look(200, b1=(200, 150))
        self.assertEqual((self.vouched(), self.primary.heirs), ("", []))
        self.look(300, b1=(300, 200))
        self.assertEqual((self.vouched(), self.primary.heirs), ("b1", ["b"]))

    def test_commits_do_not_wait_for_a_standby_that_is_far_behind_or_stalls_unpromised(self):
        self.look(1 << 30, b1=100)
        self.assertEqual(self.primary.names, "")
        self.look(200, b1=100)
        self.now += STALL + 1
        self.look(200)
        self.assertEqual(self.primary.names, "")

    def test_only_proof_of_death_undoes_a_promise(self):
        self.promise("b1")
        self.now += 3600
        self.look(200, b2=200)
        self.assertEqual(self.vouched(), "")
        self.assertEqual((self.primary.names, self.primary.heirs), ('"b1"', ["b"]))
        self.primary.dead = {"b1"}
        self.standbys.declare_dead()
        self.assertEqual((self.primary.names, self.primary.heirs), ("", []))

    def test_a_primary_that_wakes_after_its_successor_has_died_is_not_alone(self):
        self.promise("b1")
        self.primary.dead, self.primary.succeeded = {"b1"}, True
        self.standbys.declare_dead()
        self.assertEqual((self.primary.names, self.primary.heirs), ('"b1"', ["b"]))

    def test_commits_are_said_to_pass_only_once_seen_to_and_the_server_is_told_until_then(self):
        self.promise("b1")
        self.primary.dead = {"b1"}
        self.standbys.declare_dead()
        for names, waiting in (('"b1"', 0), ("", 2)):
            self.assertNotIn("commits alone", self.standbys.describe())
            self.primary.names = "not told"
            for _ in range(2):
                self.now += REMINDER
                self.standbys.observe(self.now, Replication(100, names, {}, waiting), {})
            self.assertEqual(self.primary.names, "")
        self.assertNotIn("commits alone", self.standbys.describe())
        self.look(100)
        self.assertIn("commits alone", self.standbys.describe())

    def test_a_freeze_gives_the_standby_its_time_again_but_once_for_each_stall(self):
        self.promise("b1")
        for flushed, vouch in ((100, "b1"), (200, "b1"), (200, "")):
            self.look(300, b1=flushed)
            self.now += STALL / 2
            self.standbys.excuse(self.now)
            self.now += STALL - 0.5
            self.look(300)
            self.assertEqual(self.vouched(), vouch)

    def test_an_idle_standby_is_not_stalled(self):
        self.promise("b1")
        self.now += 3600
        self.look(100, b1=100)
        self.assertEqual(self.vouched(), "b1")


class Several(Story):
    def test_a_second_is_vouched_for_only_once_the_first_knows_of_it(self):
        self.promise("b1")
        self.look(100, b1=100, c1=100, deaf=["b1"])
        self.assertEqual((self.primary.names, self.vouched()), ('2 ("b1", "c1")', "b1"))
        self.assertEqual(self.standbys.roster, {"b": "b1", "c": "c1"})
        self.look(100, b1=100, c1=100)
        self.assertEqual((self.vouched(), self.primary.heirs), ("b1 c1", ["b", "c"]))

    def test_the_death_of_one_leaves_the_other_vouched_for(self):
        self.promise("b1", "c1")
        self.primary.dead = {"b1"}
        self.standbys.declare_dead()
        self.assertEqual((self.primary.names, self.vouched()), ('"c1"', "c1"))
        self.assertEqual((self.primary.heirs, self.standbys.roster), (["c"], {"c": "c1"}))

    def test_one_that_leaves_must_have_nothing_that_two_who_stay_lack(self):
        self.promise("b1", "c1", "d1")
        self.primary.dead = {"c1"}
        self.look(200, b1=200, c1=200, d1=150)
        self.assertIn("c1", self.primary.names)
        self.look(200, b1=200, c1=200, d1=200)
        self.assertEqual(self.primary.names, '2 ("b1", "d1")')

    def test_a_stalled_one_is_dismissed_sooner_but_only_while_another_keeps_up(self):
        self.promise("b1", "c1")
        self.now += HASTE + 0.1
        self.look(200, b1=100, c1=100)
        self.assertEqual(self.vouched(), "b1 c1")
        self.look(200, b1=200, c1=100)
        self.assertEqual((self.vouched(), self.primary.heirs), ("b1", ["b", "c"]))
