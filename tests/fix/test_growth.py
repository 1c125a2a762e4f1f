from memwatch.fix.growth import rate_left
from memwatch.model import Cap, Result

LEAK = Result(name="", verdict="leak", bytes_per_iteration=1000)


def left(verdict, rate, **more):
    return rate_left(
        LEAK, Result(name="", verdict=verdict, bytes_per_iteration=rate, **more), "heap"
    )


def test_a_container_that_fills_towards_its_limit_is_not_growth_that_is_left():
    assert left("bounded", 510, caps=[Cap("replay", "deque", 9, 99, 1, 500, True)]) == 10


def test_growth_below_the_tolerance_of_a_verdict_still_counts():
    assert left("clean", 200) == 200


def test_a_run_without_a_verdict_counts_with_the_most_that_it_leaves_possible():
    assert left("inconclusive", 10, interval=(-300, 320)) == 320
    assert left("inconclusive", 0) == 1000


def test_growth_that_moves_to_another_kind_of_memory_still_counts():
    assert left("leak", 900, signal="mapped") == 900
