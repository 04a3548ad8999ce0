import unittest

from safetimer_postgres.clock import LONGEST_STEP, TICK, Clock


class Running(unittest.TestCase):
    def test_it_keeps_real_time_but_for_a_freeze(self):
        real = 1000
        clock = Clock(lambda: real)
        for _ in range(100):
            real += TICK
            clock.now()
        self.assertAlmostEqual(clock.now(), 100 * TICK)
        self.assertEqual(clock.freezes, 0)
        real += 60
        self.assertAlmostEqual(clock.now(), 100 * TICK + LONGEST_STEP)
        self.assertEqual(clock.freezes, 1)
