import unittest

from safetimer_postgres.partner import REMINDER, STALL, Partner, Replication


class Primary:
    def __init__(self):
        self.names, self.alone = "", True
        self.settled = self.dead = self.succeeded = False

    def wait_for_standby(self, name):
        self.names = f'"{name}"' if name else ""

    def begin_checkpoints(self):
        return lambda: self.settled

    def record_alone(self, alone):
        self.alone = alone

    def is_dead(self, _):
        return self.dead

    def still_holds_role(self):
        return not self.succeeded


class Promises(unittest.TestCase):
    def setUp(self):
        self.primary = Primary()
        self.partner = Partner(self.primary)
        self.now = 0

    def look(self, flushed, standby, times=5, name="b1"):
        for _ in range(times):
            self.partner.declare_dead()
            seen = Replication(flushed, self.primary.names, {name: standby} if standby else {})
            self.partner.observe(self.now, seen, name)

    def promise(self):
        self.primary.settled = True
        self.look(100, [100, 100])
        self.assertEqual((self.partner.vouches_for(), self.primary.alone), ("b1", False))

    def test_no_vouch_until_commits_wait_and_all_before_that_is_replayed(self):
        self.look(100, [100, 100])
        self.assertEqual((self.primary.names, self.partner.vouches_for()), ('"b1"', ""))
        self.primary.settled = True
        self.look(100, [100, 100], times=1)
        self.look(200, [200, 150])
        self.assertEqual((self.partner.vouches_for(), self.primary.alone), ("", True))
        self.look(300, [300, 200])
        self.assertEqual((self.partner.vouches_for(), self.primary.alone), ("b1", False))

    def test_commits_do_not_wait_for_a_standby_that_is_far_behind_or_stalls_unpromised(self):
        self.look(1 << 30, [100, 100])
        self.assertEqual(self.primary.names, "")
        self.look(200, [100, 100])
        self.now += STALL + 1
        self.look(200, None)
        self.assertEqual(self.primary.names, "")

    def test_only_proof_of_death_undoes_a_promise(self):
        self.promise()
        self.now += 3600
        self.look(200, [200, 200], name="b2")
        self.assertEqual(self.partner.vouches_for(), "")
        self.assertEqual((self.primary.names, self.primary.alone), ('"b1"', False))
        self.primary.dead = True
        self.partner.declare_dead()
        self.assertEqual((self.primary.names, self.primary.alone), ("", True))

    def test_a_primary_that_wakes_after_its_successor_has_died_is_not_alone(self):
        self.promise()
        self.primary.dead = self.primary.succeeded = True
        self.partner.declare_dead()
        self.assertEqual((self.primary.names, self.primary.alone), ('"b1"', False))

    def test_commits_are_said_to_pass_only_once_seen_to_and_the_server_is_told_until_then(self):
        self.promise()
        self.primary.dead = True
        self.partner.declare_dead()
        for names, waiting in (('"b1"', 0), ("", 2)):
            self.assertNotIn("commits alone", self.partner.describe())
            self.primary.names = "not told"
            for _ in range(2):
                self.now += REMINDER
                self.partner.observe(self.now, Replication(100, names, {}, waiting), "")
            self.assertEqual(self.primary.names, "")
        self.assertNotIn("commits alone", self.partner.describe())
        self.look(100, None)
        self.assertIn("commits alone", self.partner.describe())

    def test_a_freeze_gives_the_standby_its_time_again_but_once_for_each_stall(self):
        self.promise()
        for flushed, vouch in ((100, "b1"), (200, "b1"), (200, "")):
            self.look(300, [flushed, flushed])
            self.now += STALL / 2
            self.partner.excuse(self.now)
            self.now += STALL - 0.5
            self.look(300, None)
            self.assertEqual(self.partner.vouches_for(), vouch)

    def test_an_idle_standby_is_not_stalled(self):
        self.promise()
        self.now += 3600
        self.look(100, [100, 100])
        self.assertEqual(self.partner.vouches_for(), "b1")
