"""The probe against a scripted OSD."""

import json
import unittest
from unittest import mock

from safetimer_ceph.probe import Probe
from safetimer_ceph.queues import QUEUED, RECEIVED, by_shard


def op(serial, pg="1.0", point=QUEUED, epoch=7):
    description = f"osd_op(client.4.0:{serial} {pg} {pg} (undecoded) ondisk+write e{epoch})"
    return {"description": description, "initiated_at": "t", "type_data": {"flag_point": point}}


def push(serial, pg="1.0"):
    description = f"MOSDPGPush({pg} 7/5 [PushOp(object-{serial})])"
    return {**op(serial), "description": description, "initiated_at": str(serial)}


class Scripted(Probe):
    def __init__(self):
        self.feed = mock.Mock()
        super().__init__("unused", self.feed, period=8)
        self.state = "active"
        self.ops = []
        self.peering = 0
        self.about_pg = "{}"

    def _ask(self, prefix, feeding=True, **arguments):
        answers = {
            "help": {"dump_op_pq_state": ""},
            "status": {"state": self.state, "newest_map": 7},
            "dump_ops_in_flight": {"ops": self.ops},
            "dump_op_pq_state": {"OSD:ShardedOpWQ:0": {}, "OSD:ShardedOpWQ:1": {}},
            "perf dump": {"recoverystate_perf": {"reset_latency": {"avgcount": self.peering}}},
        }
        return self.about_pg if prefix == "list_unfound" else json.dumps(answers[prefix])

    def feeds(self, *looks):
        """Whether the watchdog is fed at each look, given the operations that it shows."""
        fed = []
        for ops in looks:
            self.ops = ops
            self.feed.reset_mock()
            self.step()
            fed.append(self.feed.called)
        return fed


STALL = [True, True, False, False]
WELL = [True] * 4


class Probing(unittest.TestCase):
    def setUp(self):
        self.osd = Scripted()

    def test_a_standing_queue_starves_the_watchdog_until_it_moves(self):
        self.assertEqual(self.osd.feeds(*[[op(1)]] * 4, []), [*STALL, True])

    def test_so_does_a_growing_one_while_another_shard_moves(self):
        looks = [[*map(op, range(n + 1)), op(100 + n, "1.1")] for n in range(4)]
        self.assertEqual(self.osd.feeds(*looks), STALL)

    def test_and_a_replicas(self):
        self.osd.about_pg = "ERROR: (11) Resource temporarily unavailable\nnot primary for pgid 1.0"
        self.assertEqual(self.osd.feeds(*[[op(1)]] * 4), STALL)

    def test_and_an_operation_that_never_reaches_its_queue(self):
        self.assertEqual(self.osd.feeds(*[[op(1, point=RECEIVED)]] * 4), STALL)

    def test_a_long_queue_that_moves_is_well(self):
        self.assertEqual(self.osd.feeds(*[list(map(op, range(n, 99))) for n in range(4)]), WELL)

    def test_background_work_that_the_scheduler_holds_back_is_well(self):
        for description in (
            push(1)["description"],
            "MOSDPGPull(1.0 e7/5 cost 8389608)",
            "pg_scan(get_digest 1.0 MIN-MAX e 7/5)",
            "pg_backfill(progress 1.0 e 7/5 lb MIN)",
            "MOSDPGRecoveryDelete(1.0 e7,5 [])",
            "MOSDECSubOpRead(1.0s2 7/5 ECSubRead(tid=1))",
        ):
            held = {**op(1), "description": description}
            self.assertEqual(self.osd.feeds(*[[held]] * 4), WELL, description)

    def test_held_background_work_does_not_hide_a_stall(self):
        self.assertEqual(self.osd.feeds(*[[push(1), op(2)]] * 4), STALL)

    def test_a_client_that_waits_behind_moving_background_work_is_well(self):
        self.assertEqual(self.osd.feeds(*[[op(1), push(n)] for n in range(4)]), WELL)

    def test_a_client_that_the_scheduler_holds_while_workers_take_others_is_well(self):
        looks = [[op(1), op(2 + n, point="waiting for sub ops")] for n in range(4)]
        self.assertEqual(self.osd.feeds(*looks), WELL)

    def test_what_was_taken_before_a_stall_or_by_another_shard_does_not_hide_it(self):
        taken = op(2, point="started")
        looks = [[op(1), taken, op(3 + n, "1.1", "started")] for n in range(4)]
        self.assertEqual(self.osd.feeds(*looks), STALL)

    def test_short_stalls_of_different_shards_do_not_add_up(self):
        a, b = op(1, "1.0"), op(2, "1.1")
        self.assertEqual(self.osd.feeds([a], [a], [a, b], [b]), [True, True, False, True])

    def test_waiting_for_others_is_well(self):
        points = ["waiting for sub ops", "waiting for peered", "started", "reached pg"]
        ops = [op(1, point=point) for point in points] + [op(2, point=RECEIVED, epoch=8)]
        self.assertEqual(self.osd.feeds(*[ops] * 4), WELL)

    def test_waiting_for_a_group_to_be_created_is_well(self):
        self.osd.about_pg = "ERROR: (2) No such file or directory\ni don't have pgid 1.0"
        self.assertEqual(self.osd.feeds(*[[op(1)]] * 4), WELL)

    def test_peering_is_progress(self):
        for self.osd.peering in range(4):
            self.assertEqual(self.osd.feeds([op(1)]), [True])

    def test_a_booting_osd_is_well(self):
        self.osd.state = "booting"
        self.assertEqual(self.osd.feeds(*[[op(1)]] * 4), WELL)

    def test_a_probe_that_cannot_see_feeds(self):
        for ops in (None, [{}], [7]):
            self.assertEqual(self.osd.feeds(*[ops] * 4), WELL)
        feed = mock.Mock()
        self.assertIn("FileNotFoundError", Probe("/nonexistent/osd.asok", feed, 8).step())
        feed.assert_called_once()

    def test_groups_are_found_in_each_kind_of_description(self):
        for description in (
            "osd_op(client.4.0:7 2.1f 2:f8a1:::3.4 e9:head [read 0~9] snapc 0=[] ondisk e31)",
            "osd_repop(client.4.0:8 2.1f e31/29)",
            "MOSDECSubOpWrite(2.1fs2 31/29 ECSubWrite(tid=1))",
        ):
            [(shard, seen)] = by_shard([{**op(1), "description": description}], 8, 31).items()
            [found] = seen.waiting
            self.assertTrue(found.holds_a_client)
            self.assertEqual((shard, found.pg), (7, "2.1f"))
