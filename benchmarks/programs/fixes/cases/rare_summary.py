"""The whole list is read once in ten million steps."""

import itertools

turns = itertools.count(1)
sizes = []


def step():
    sizes.append(bytes(900))
    if next(turns) % 10_000_000 == 0:
        print(sum(map(len, sizes)))
    return len(sizes[-1])
