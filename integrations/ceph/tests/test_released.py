"""The records that the release left with the monitors."""

import json
import unittest
from pathlib import Path

import fakes

from safetimer_ceph import ledger
from safetimer_ceph.ledger import Incarnation, Order

DUMP = Path(__file__).parents[3] / "testing/fixtures/f2cf03c/ceph/config-key-dump.json"
OSD = Incarnation("osd.0", "5afe71e500000a01")
ORDER = Order(Incarnation("ceph-bridge@x", "5afe71e500000b02"), 3141592653, [0, 12])


class Released(unittest.TestCase):
    def test_every_life_and_order_is_read(self):
        world = fakes.World()
        world.store = json.loads(DUMP.read_text())
        found = ledger.read(fakes.Monitors(world, 2))
        lives = {
            0: {"safetimer/v1/lives/0/5afe71e500000a01": OSD},
            12: {"safetimer/v1/lives/12/withdrawn-3141592653": None},
        }
        self.assertEqual(found.lives, lives)
        self.assertEqual(found.orders, {"safetimer/v1/orders/5afe71e500000b02-4": ORDER})
        self.assertEqual(world.store[ledger.BARRIER], str(ORDER.nonce))
