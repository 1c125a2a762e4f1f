"""A cache without a limit on a pure method."""

import hashlib
import itertools
from functools import cache


class Signer:
    def __init__(self, salt):
        self.salt = salt

    @cache
    def signature(self, number):
        return hashlib.sha256(f"{self.salt}{number}".encode()).hexdigest() * 20


signer, numbers = Signer("pepper"), itertools.count()


def step():
    return signer.signature(next(numbers))[:8]
