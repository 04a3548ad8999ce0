import os
import tempfile
import unittest
from pathlib import Path

from fixtures import settings

from safetimer_postgres.record import Part, Record, Store
from safetimer_postgres.settings import read
from safetimer_postgres.trouble import TroubleError


class Files(unittest.TestCase):
    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in ("data/pg_wal", "state"):
            (self.dir / name).mkdir(parents=True)
        self.settings = settings(data_dir=f"{self.dir}/data", state_dir=f"{self.dir}/state")

    def read(self, raw):
        (self.dir / "settings").write_bytes(raw)
        return read(self.dir / "settings")

    def reopened(self):
        store = Store(self.settings, wait=False)
        os.close(store.lock)
        return store

    def test_settings_read_alike_however_they_are_saved(self):
        odd = settings(data_dir='/srv/d\u00e4t\\a "1"')
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            for newline in ("\n", "\r\n", "\r"):
                self.assertEqual(self.read(odd.text().replace("\n", newline).encode(encoding)), odd)

    def test_bad_settings_are_refused_with_the_cause(self):
        for old, new, cause in (
            ("version = 1", "version = 2", "version 1"),
            ("port =", "prot =", "'prot' is unknown"),
            ("password", "# password", "password is missing"),
            ("7469", '"7469"', "port must be a number"),
            ("7469", "true", "port must be a number"),
            ("7469", "[" * 5000, "not TOML"),
            ("7469", "9" * 5000, "not TOML"),
            ('"192.0.2.2"', "2", "hosts"),
            ('"192.0.2.2"', '"db2"', "db2"),
            ('"192.0.2.2"', '"127.0.0.1"', "twice"),
            (', "192.0.2.2"', "", "2 to 5"),
            ("reads = false", "reads = 1", "true or false"),
            ("100/24", "100", "prefix length"),
            ("100/24", "2/24", "one of hosts"),
            ("/var/lib", "/srv/data", "outside data_dir"),
            ("/srv/bin", "bin", "absolute"),
            ("pppp", "p'pp", "letters and digits"),
            ("500", "5", "stall_ms"),
            ("version", "#" * 70000, "64 KiB"),
        ):
            with self.subTest(cause), self.assertRaisesRegex(TroubleError, cause):
                self.read(settings().text().replace(old, new).encode())

    def test_the_record_survives_and_has_one_user_at_a_time(self):
        store = Store(self.settings, wait=False)
        store.save(Record(Part.PRIMARY, "x", 7, heirs=("192.0.2.2",)))
        with self.assertRaisesRegex(TroubleError, "stop safetimer-postgres"):
            Store(self.settings, wait=False)
        os.close(store.lock)
        self.assertEqual(self.reopened().record, store.record)

    def test_a_released_primary_that_was_not_alone_may_have_been_succeeded_by_any_host(self):
        (self.dir / "state/record.json").write_text(
            '{"version": 1, "part": "primary", "lineage": "x", "epoch": 7, "alone": false, '
            '"forced": false, "stamp": 0}'
        )
        self.assertEqual(self.reopened().record.heirs, tuple(self.settings.hosts))

    def test_a_damaged_record_is_never_guessed_at(self):
        self.reopened().save(Record(Part.PRIMARY, "x", 7))
        path = self.dir / "state/record.json"
        good = path.read_text()
        changes = (("false", '"no"'), ("primary", "king"), (": 1,", ": 2,"), ("epoch", "era"))
        for text in ("", "[]", "[" * 5000, good[:-5], *(good.replace(*it) for it in changes)):
            path.write_text(text)
            with self.subTest(text[:99]), self.assertRaisesRegex(TroubleError, "cannot read"):
                self.reopened()

    def test_a_copy_from_before_the_last_stamp_is_recognised(self):
        store, path = self.reopened(), self.dir / "data/safetimer.stamp"
        store.stamp()
        old = path.read_text()
        store.stamp()
        self.assertFalse(store.is_old_copy())
        path.write_text(old)
        self.assertTrue(store.is_old_copy())
        store.stamp()
        (self.dir / "data/backup_label").touch()
        self.assertTrue(store.is_old_copy())
