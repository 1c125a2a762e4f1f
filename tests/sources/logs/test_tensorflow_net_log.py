import tracemalloc

import pytest

A, B, C = (f"0x{number:016x}" for number in (0xA0, 0xB0, 0xC0))


def test_reused_addresses_pair_up_and_a_take_makes_two_things(diagnose):
    lines = [
        f"New Tensor {A} Marshal Data: {C}",
        f"Delete Tensor {A} Marshal Data: {C}",
        f"New Tensor {A.replace('a0', 'A0')} Tensorflow String Data: {C}",
        f"New EagerTensorHandle {B} 1 From {A}",
        f"Delete EagerTensorHandle {B}",
        f"Take EagerTensorHandle {B} 2 Resolving {C}",
        f"Delete EagerTensorHandle {B}",
        f"Created Resource {B} Variable_1",
        f"Deleted Resource {B} Variable_1",
        f"Deleted Resource {B} Variable_1",
        f"Delete EagerTensorHandle {C}",
    ]
    result = diagnose("\n".join(lines))
    assert [(g.what, g.count, g.bytes, g.first_line) for g in result.log.groups] == [
        ("Tensor, Tensorflow String", 1, None, 3),
        ("Tensor, resolved from a taken handle", 1, None, 6),
    ]
    oddities = [(o.kind, o.count, o.first_line) for o in result.log.oddities]
    assert oddities == [("double release", 1, 10), ("unmatched release", 1, 11)]
    assert result.verdict == "inconclusive"


def loop(count, kept_every):
    for number in range(1, count + 1):
        tensor = f"Tensor 0x{number:016x} GCHandle Data: {C}"
        yield f"New {tensor}\nepoch {number}\n" + (
            f"Delete {tensor}\n" if number % kept_every else ""
        )


def test_steady_growth_in_counts_is_a_leak_and_none_is_clean(diagnose):
    leak = diagnose("".join(loop(5000, 10)))
    assert (leak.verdict, leak.signal, leak.log.groups[0].count) == ("leak", "allocations", 500)
    assert round(leak.growth[0].per_iteration, 3) == 0.1
    assert diagnose("".join(loop(3, 10))).verdict == "clean"


def test_releases_alone_are_never_called_clean(diagnose):
    assert diagnose(f"Delete EagerTensorHandle {A}\n").verdict == "inconclusive"


@pytest.mark.slow
def test_memory_does_not_follow_the_length_of_the_log(diagnose):
    def peak(count):
        content = "".join(loop(count, count + 1)).encode()
        tracemalloc.start()
        diagnose(content)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(220_000) < 1.2 * peak(110_000)
