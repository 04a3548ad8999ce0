"""The settings and the record that the release left on a host."""

import os
import shutil
import tempfile
import unittest
from pathlib import Path

from fixtures import settings

from safetimer_postgres.record import Part, Record, Store
from safetimer_postgres.settings import Settings, read

RELEASED = Path(__file__).parents[3] / "testing/fixtures/f2cf03c/postgres"


class Released(unittest.TestCase):
    def test_every_setting_is_read(self):
        written = Settings(
            hosts=["192.0.2.1", "192.0.2.2"],
            address="192.0.2.100/24",
            interface="eth1",
            config_dir="/etc/postgresql/15/main",
            data_dir="/srv/données/15",
            bin_dir="/usr/lib/postgresql/15/bin",
            state_dir="/var/lib/orders",
            user="dba",
            role="orders",
            port=7470,
            stall_ms=750,
            password="0123456789abcdef" * 3,
        )
        self.assertEqual(read(RELEASED / "postgres.toml"), written)

    def test_the_record_is_read_and_knows_its_data_directory(self):
        host = self.enterContext(tempfile.TemporaryDirectory())
        shutil.copytree(RELEASED, host, dirs_exist_ok=True)
        store = Store(settings(data_dir=f"{host}/data", state_dir=f"{host}/state"), wait=False)
        self.addCleanup(os.close, store.lock)
        written = Record(
            part=Part.PRIMARY,
            lineage="5afe71e55afe71e5",
            epoch=1798600000007,
            heirs=(),
            forced=True,
            stamp=1798611981,
        )
        self.assertEqual(store.record, written)
        self.assertFalse(store.is_old_copy())
