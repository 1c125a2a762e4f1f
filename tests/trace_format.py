"""The rules of the Trace Event Format, for the kinds of event that memwatch writes."""

import collections


def checked(trace):
    events = trace["traceEvents"]
    assert trace.get("displayTimeUnit", "ms") in ("ms", "ns")
    slices = collections.defaultdict(list)
    for event in events:
        assert event["ph"] in ("X", "C", "M")
        assert isinstance(event["name"], str) and isinstance(event["args"], dict)
        assert all(type(event[key]) is int and 0 <= event[key] < 2**31 for key in ("pid", "tid"))
        assert event["ts"] >= 0
        if event["ph"] == "X":
            assert event["dur"] >= 0
            slices[event["tid"]].append((event["ts"], -event["ts"] - event["dur"]))
        elif event["ph"] == "C":
            assert event["args"] and all(type(value) is int for value in event["args"].values())
        else:
            assert event["name"] in ("process_name", "thread_name") and event["args"]["name"]
    for thread in slices.values():  # a viewer drops a slice that overlaps another without nesting
        open_ends = []
        for start, negated_end in sorted(thread):
            open_ends = [end for end in open_ends if end > start]
            assert all(-negated_end <= end for end in open_ends)
            open_ends.append(-negated_end)
    return events
