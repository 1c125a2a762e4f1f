"""The cache gives each user one ID for good. With a limit, a user who comes back gets another."""

import functools
import itertools

ids, turns = itertools.count(), itertools.count()


@functools.cache
def user_id(name):
    return next(ids)


def step():
    return user_id(f"user {next(turns) % 10_000_000:0300d}")
