import unittest

from safetimer_postgres.doubts import Doubts


class DoubtsTest(unittest.TestCase):
    def test_a_duplicate_is_given_up_only_between_successes(self):
        doubts = Doubts(["1", "2"])
        doubts.handle_failure("1")
        self.assertEqual(doubts.handle_success(), (["1"], []))
        doubts.handle_failure("1")
        self.assertEqual(doubts.handle_success(), ([], ["1"]))

    def test_a_broken_archive_costs_no_file(self):
        doubts = Doubts(["1", "2"])
        for _ in range(3):
            self.assertEqual([doubts.handle_failure(it) for it in "123"], [[], [], ["1", "2"]])
        # It comes back just as both are aside.
        doubts.handle_failure("1")
        doubts.handle_failure("2")
        self.assertEqual(doubts.handle_success(), (["1", "2"], []))
        self.assertEqual(doubts.handle_success(), ([], []))
