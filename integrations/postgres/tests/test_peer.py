import time
import unittest

from fixtures import settings

from safetimer_postgres.peer import Gossip, Heard, seal, unseal
from safetimer_postgres.policy import Status


class Vouching(unittest.TestCase):
    def setUp(self):
        self.peer = Gossip(settings(), Status("b1"))
        self.word = Heard(Status("a1", vouches_for="c1 b1"), time.monotonic())

    def test_a_vouch_makes_a_candidate(self):
        self.peer.answer("a", "a1")
        self.peer.answer("", "")
        self.peer.answer("c", "c1")
        self.assertTrue(self.peer.accept_vouch("a", self.word))
        self.assertTrue(self.peer.answer("a", "a2").candidate)

    def test_one_that_arrives_after_the_restarted_primary_was_told_otherwise_does_not(self):
        self.assertFalse(self.peer.answer("a", "a2").candidate)
        self.peer.answer("a", "a1")
        self.assertFalse(self.peer.accept_vouch("a", self.word))

    def test_nor_does_an_old_one_or_one_for_another_incarnation(self):
        self.assertFalse(
            self.peer.accept_vouch("a", Heard(self.word.status, time.monotonic() - 61))
        )
        self.assertFalse(Gossip(settings(), Status("b2")).accept_vouch("a", self.word))

    def test_only_a_whole_datagram_under_the_same_password_is_read(self):
        datagram = seal(settings(), nonce="n")
        self.assertEqual(unseal(settings(), datagram), {"nonce": "n"})
        self.assertEqual(unseal(settings(password="q" * 32), datagram), {})
        for length in range(len(datagram)):
            self.assertEqual(unseal(settings(), datagram[:length]), {})
