import pytest
from hypothesis import given
from hypothesis import strategies as st

from memwatch.errors import MemwatchError
from memwatch.frameworks.tensorflow_support.sizing import ModelSize
from memwatch.soak.planner import SoakOptions, make_plan, with_jobs
from memwatch.soak.resources import Membership, Resources

MIB, GIB = 1 << 20, 1 << 30
RESNET = ModelSize(25_000_000, 100 * MIB, 9 * MIB, 200 * MIB, 200 * MIB, 3 * MIB, 2000, True, None)


def planned(resources, size=RESNET, **choices):
    return make_plan("net", size, 300 * MIB, resources, SoakOptions(**choices))


def peak_at(batch_size):
    return planned(Resources(2, 64 * GIB), batch_size=batch_size).predicted_peak_bytes


@given(st.integers(1, 256), st.integers(3, 512))
def test_a_plan_fits_and_more_memory_never_shrinks_the_batch(cores, gibibytes):
    plan, roomier = (planned(Resources(cores, n * gibibytes * GIB)) for n in (1, 2))
    assert plan.predicted_peak_bytes <= gibibytes * GIB
    assert 1 <= plan.batch_size <= roomier.batch_size


def test_each_choice_has_its_reason():
    resources = Resources(64, 8 * GIB)
    (plan,) = with_jobs([planned(resources)], resources, SoakOptions())
    assert set(plan.reasons) == {"batch size", "length", "strategy", "jobs", "predicted peak"}
    assert "70% of 8 GiB" in plan.reasons["batch size"]
    assert (plan.seconds, plan.iterations > 0) == (600, True)


def test_flags_override_it():
    plan = planned(Resources(2, 64 * GIB), batch_size=48, seconds=5, strategy="mirrored")
    assert (plan.batch_size, plan.seconds, plan.iterations) == (48, 5, None)
    assert (plan.strategy, plan.replicas) == ("mirrored", 2)


@pytest.mark.parametrize(
    ("gpus", "cluster", "strategy", "replicas"),
    [
        (0, None, "default", 1),
        (1, None, "default", 1),
        (4, None, "mirrored", 4),
        (4, Membership(1, 3), "multi-worker", 3),
    ],
)
def test_the_strategy_follows_the_resources(gpus, cluster, strategy, replicas):
    plan = planned(Resources(16, 64 * GIB, gpus, 16 * GIB), cluster=cluster)
    assert (plan.strategy, plan.replicas) == (strategy, replicas)


def test_on_a_gpu_the_card_bounds_the_batch():
    small, large = (planned(Resources(2, 16 * GIB, 1, n * GIB)).batch_size for n in (4, 80))
    assert small < large == 128


@pytest.mark.parametrize(("cores", "memory", "jobs"), [(2, 50, 1), (64, 50, 6), (64, 3.5, 2)])
def test_jobs_follow_cores_and_memory(cores, memory, jobs):
    resources = Resources(cores, memory * peak_at(6))
    plans = [planned(resources, batch_size=6)] * 6
    assert with_jobs(plans, resources, SoakOptions())[0].jobs == jobs


@pytest.mark.parametrize(
    ("resources", "choices", "way_out"),
    [
        (Resources(2, GIB), {}, "there is 1 GiB; use a larger machine"),
        (Resources(2, 8 * GIB), {"batch_size": 512}, "give a smaller --batch-size"),
        (Resources(2, 1.5 * peak_at(1)), {"strategy": "multi-worker"}, "2 workers, each with"),
        (Resources(2, 64 * GIB, 1, 256 * MIB), {}, "of GPU memory"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_figures(resources, choices, way_out):
    with pytest.raises(
        MemwatchError, match=r"cannot fit.* needs about .*25,000,000 param"
    ) as error:
        planned(resources, **choices)
    assert way_out in str(error.value)
