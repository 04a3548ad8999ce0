import unittest
from dataclasses import replace

from safetimer_postgres.overview import Overview
from safetimer_postgres.policy import Status

PRIMARY = Status("a1", state="primary", vouches_for="b1 c1", lags={"b": [0, 2500000, 1.5]})
STANDBY = Status("b1", state="standby", detail="fine\x1b")


def overview(**answers):
    return Overview(["a", "b", "c"], answers)


class Summary(unittest.TestCase):
    def test_only_a_standby_that_the_primary_vouches_for_protects(self):
        for standby, word in (
            (STANDBY, "PROTECTED"),
            (replace(STANDBY, incarnation="b0"), "UNPROTECTED"),
            (replace(STANDBY, state="standby-blocked"), "UNPROTECTED"),
        ):
            seen = overview(a=PRIMARY, b=standby)
            self.assertTrue(seen.text().startswith(word))
            self.assertEqual(seen.table()["protected"], word == "PROTECTED")
        self.assertTrue(overview(b=STANDBY).text().startswith("DOWN"))

    def test_lag_is_stated_in_every_form(self):
        seen = overview(a=PRIMARY, b=STANDBY)
        self.assertIn("b  standby: fine? (replay is 1.5 s and 2.50 MB behind)", seen.text())
        self.assertEqual(
            [it["replay_lag_seconds"] for it in seen.table()["hosts"]], [None, 1.5, None]
        )
        for line in (
            'safetimer_postgres_protected{role="db"} 1',
            'safetimer_postgres_up{role="db",host="c"} 0',
            'safetimer_postgres_replay_lag_bytes{role="db",host="b"} 2500000',
        ):
            self.assertIn(line, seen.metrics("db").splitlines())
