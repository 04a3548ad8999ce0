"""What the bridge and a starting OSD make of particular states."""

import json
import unittest
from unittest import mock

import fakes
from fakes import BRIDGE, NEW, OLD

from safetimer_ceph import admission, ledger
from safetimer_ceph.bridge import Bridge


class WaitingError(Exception):
    pass


class Case(unittest.TestCase):
    def setUp(self):
        self.stderr = self.enterContext(mock.patch("sys.stderr"))
        self.enterContext(mock.patch("time.sleep", side_effect=WaitingError))
        self.world = fakes.World()
        self.monitors = fakes.Monitors(self.world, 2)
        self.bridge = Bridge(self.monitors, self.world.is_dead, BRIDGE)

    def sweep(self):
        self.bridge.sweep(alive=())
        return self.world.hit

    def admit(self):
        admission.admit(self.monitors, self.world.is_dead, 0, NEW)

    def assert_waits(self, reason):
        self.assertRaises(WaitingError, self.admit)
        self.assertIn(reason, self.stderr.write.call_args.args[0])


class Sweeps(Case):
    def test_a_death_is_reported_once_and_leaves_no_order(self):
        self.sweep()
        self.assertEqual(self.sweep(), [OLD.mark()])
        self.assertEqual(ledger.read(self.monitors).orders, {})

    def test_an_unproven_death_is_not(self):
        self.world.dead.clear()
        self.assertEqual(self.sweep(), [])

    def test_it_looks_again_soon_only_while_an_osd_is_silent_and_unsettled(self):
        self.assertFalse(self.bridge.sweep(alive={OLD}))
        self.assertTrue(self.bridge.sweep(alive=()))
        self.assertFalse(self.bridge.sweep(alive=()))

    def test_nor_one_that_ceph_knows(self):
        self.world.dead_epoch = 6
        self.assertEqual(self.sweep(), [])

    def test_nor_that_of_an_osd_which_booted_without_safetimer(self):
        self.world.booted = None
        self.assertEqual(self.sweep(), [])

    def test_nor_that_of_a_destroyed_one(self):
        self.world.destroyed = True
        self.assertEqual(self.sweep(), [])

    def test_nor_if_the_one_that_booted_has_lost_its_record(self):
        self.world.booted = NEW.mark()
        self.assertEqual(self.sweep(), [])

    def test_nodown_postpones_it(self):
        self.world.flags = ["nodown"]
        self.assertEqual(self.sweep(), [])
        self.world.flags = []
        self.assertEqual(self.sweep(), [OLD.mark()])

    def test_a_withdrawn_osd_is_spared_until_it_has_come_back(self):
        admission.withdraw(self.monitors, self.world.is_dead, 0)
        self.assertEqual(self.sweep(), [])
        self.admit()
        self.assertEqual(list(ledger.read(self.monitors).lives[0].values()), [NEW])
        self.world.booted = NEW.mark()
        self.world.dead.add(NEW)
        self.assertEqual(self.sweep(), [NEW.mark()])


class Admissions(Case):
    def test_each_stage_of_an_orders_path_is_waited_for(self):
        ledger.add_order(self.monitors, 0, ledger.Order(BRIDGE, 1, [0]))
        self.world.sessions.add(1)
        self.world.absent = ["n"]
        self.assert_waits("ceph-bridge@x is not proven dead")
        self.world.dead.add(BRIDGE)
        self.assert_waits("mon.n is out of the quorum")
        self.world.absent = []
        self.assert_waits("mon.m still has")
        self.world.sessions.remove(1)
        with mock.patch.object(ledger, "commit_barrier") as commit:
            commit.side_effect = lambda _: setattr(self.world, "election", 3)
            self.assert_waits("election")
        self.admit()
        self.assertEqual(ledger.read(self.monitors).orders, {})

    def test_an_order_against_another_osd_is_no_hindrance(self):
        key = ledger.add_order(self.monitors, 0, ledger.Order(BRIDGE, 1, [10]))
        self.admit()
        self.assertIn(key, self.world.store)

    def test_the_life_of_a_rival_that_may_be_running_stays(self):
        self.world.dead.clear()
        self.admit()
        self.assertEqual(set(ledger.read(self.monitors).lives[0].values()), {OLD, NEW})

    def test_an_unreadable_order_is_named_and_waited_for(self):
        good = {"bridge": BRIDGE.mark(), "nonce": 1, "osds": [1]}
        bad = [{**good, "osds": ["0"]}, {**good, "nonce": "1"}, {**good, "bridge": 1}, [], None]
        for text in ["", "{", "[" * 100_000, *map(json.dumps, bad)]:
            self.world.store[ledger.ORDERS + "x\x1b"] = text
            self.assert_waits("orders/x  cannot be read")
