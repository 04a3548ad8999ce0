"""A bridge and a restarting OSD take turns at random, while commands fail, linger and repeat."""

import contextlib
import random
import threading
import unittest
from unittest import mock

import fakes
from fakes import BRIDGE, NEW

from safetimer_ceph import admission
from safetimer_ceph.bridge import Bridge
from safetimer_ceph.monitors import TransientError
from safetimer_ceph.report import FatalError

SEEDS = range(300)


class KilledError(Exception):
    pass


class Actor(fakes.Monitors):
    """Runs `work` on a thread that moves only when it is given a turn, and by one command."""

    def __init__(self, play, nonce, work):
        super().__init__(play.world, nonce)
        self.play = play
        self.killed = self.done = False
        self.turn, self.paused = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self.live, args=[work], daemon=True).start()
        self.paused.acquire()

    def live(self, work):
        with contextlib.suppress(KilledError, FatalError):
            work(self)
        self.done = True
        self.paused.release()

    def step(self):
        if not self.done:
            self.turn.release()
            self.paused.acquire()

    def kill(self):
        self.killed = True
        self.step()

    def command(self, prefix, **arguments):
        self.paused.release()
        self.turn.acquire()
        if self.killed:
            raise KilledError
        fate = self.play.random.random()
        if fate < 0.3:
            self.play.lingering.append((self.nonce, prefix, arguments))
            if fate < 0.1:
                raise TransientError("no answer")
            self.connection += 1
        return super().command(prefix, **arguments)


class Play:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world = fakes.World()
        self.lingering = []

    def bridge(self, monitors):
        bridge = Bridge(monitors, self.world.is_dead, BRIDGE)
        while True:
            with contextlib.suppress(TransientError):
                bridge.sweep(alive=())

    def osd(self, monitors):
        admission.admit(monitors, self.world.is_dead, 0, NEW)
        self.world.booted = NEW.mark()

    def run(self):
        world, chance = self.world, self.random.random
        bridge, osd = Actor(self, 1, self.bridge), Actor(self, 2, self.osd)
        head_start = self.random.randrange(8)
        for turn in range(150):
            (bridge if turn < head_start or chance() < 0.3 else osd).step()
            if chance() < 0.02 or turn == 100:
                bridge.kill()
            if bridge.done:
                world.dead.add(BRIDGE)
                if chance() < 0.1 or turn == 100:
                    world.sessions.discard(bridge.nonce)
            if self.lingering and chance() < 0.1:
                self.random.shuffle(self.lingering)
                nonce, prefix, arguments = self.lingering.pop()
                if nonce in world.sessions:
                    world.apply(prefix, **arguments)
        osd.kill()
        return world


@mock.patch("sys.stderr", mock.Mock())
@mock.patch.object(admission, "RETRY", 0)
class Interleavings(unittest.TestCase):
    def test_no_order_hits_the_new_incarnation_and_it_always_boots(self):
        worlds = [Play(seed).run() for seed in SEEDS]
        for seed, world in zip(SEEDS, worlds, strict=True):
            self.assertNotIn(NEW.mark(), world.hit, f"seed {seed}")
            self.assertEqual(world.booted, NEW.mark(), f"seed {seed}")
        self.assertGreater(sum(bool(world.hit) for world in worlds), len(SEEDS) / 10)

    def assert_hit_with(self, patch):
        with patch:
            self.assertTrue(any(NEW.mark() in Play(seed).run().hit for seed in SEEDS))

    def test_it_is_hit_if_it_writes_no_life(self):
        self.assert_hit_with(mock.patch("safetimer_ceph.ledger.add_life"))

    def test_it_is_hit_if_it_waits_for_no_order(self):
        self.assert_hit_with(mock.patch.object(admission, "_require_no_order"))

    def test_it_is_hit_if_the_bridges_death_is_taken_to_be_enough(self):
        self.assert_hit_with(mock.patch.object(Actor, "has_session", return_value=False))

    def test_it_is_hit_if_an_answer_is_taken_to_be_enough(self):
        self.assert_hit_with(mock.patch.object(Actor, "line", return_value=1))
