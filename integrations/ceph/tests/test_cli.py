import contextlib
import io
import unittest

from safetimer_ceph.cli import parse


class Arguments(unittest.TestCase):
    def test_the_daemons_flags_are_its_own(self):
        options = parse(["osd", "osd.3", "--stall", "1.5m", "--", "x", "--conf", "y", "--", "z"])
        self.assertEqual((options.id, options.stall, options.conf), (3, 90, None))
        self.assertEqual(options.command, ["x", "--conf", "y", "--", "z"])
        self.assertEqual(parse(["osd", "3"]).command, ["ceph-osd"])

    def test_mistakes_are_named(self):
        for words, complaint in (
            (["osd", "all"], "not an OSD's number"),
            (["osd", "3", "--stall", "10"], "from 1s to 60m"),
            (["osd", "3", "--stall", "999ms"], "from 1s to 60m"),
            (["bridge", "--", "x"], "unrecognized"),
            ([], "required"),
        ):
            stderr = io.StringIO()
            with contextlib.redirect_stderr(stderr), self.assertRaises(SystemExit) as exit:
                parse(words)
            self.assertEqual(exit.exception.code, 2)
            self.assertIn(complaint, stderr.getvalue())
