import unittest

from bills import split


class Splitting(unittest.TestCase):
    def test_an_even_bill_gives_equal_shares(self) -> None:
        assert split(900, 3) == [300, 300, 300]

    def test_no_cent_is_lost(self) -> None:
        assert sum(split(1000, 3)) == 1000
