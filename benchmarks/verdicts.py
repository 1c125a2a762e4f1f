"""memwatch's verdicts on the corpus, beside a plain RSS delta, psleak and pytest-memray."""

import statistics
import sys

from harness import LABELS, print_table, run_cases, run_rival

ANSWER_SECONDS = 25
RIVALS = {
    "rss_delta": "RSS up by 1 MB over ten epochs",
    "psleak": "psleak",
    "limit_leaks": "pytest-memray `limit_leaks`",
}
AS_ANSWER = {"leak": True, "clean": False, "bounded": False, "fragmentation": False}


def row(title, answers):
    leaking = [name for name in answers if LABELS[name]["leaks"]]
    sound = [name for name in answers if not LABELS[name]["leaks"]]
    missed = [name for name in leaking if answers[name].get("leaks") is False]
    alarms = [name for name in sound if answers[name].get("leaks")]
    silent = [name for name in answers if answers[name].get("leaks") is None]
    print(f"{title}: missed {missed}, false alarms {alarms}, no answer {silent}", file=sys.stderr)
    times = [
        f"{statistics.median(answers[name]['seconds'] for name in group):.1f} s" if group else ""
        for group in (sound, leaking)
    ]
    right = len(answers) - len(missed) - len(alarms) - len(silent)
    counts = (f"{len(missed)} of {len(leaking)}", f"{len(alarms)} of {len(sound)}", len(silent))
    return [title, right, *counts, *times]


def our_row(results):
    ours = {
        name: {"leaks": AS_ANSWER.get(result["verdict"]), "seconds": result["seconds"]}
        for name, result in results.items()
    }
    return row("memwatch", ours)


def main(names):
    results = run_cases(names, "--no-explain")
    rows = [our_row(results)]
    rows += [row(title, run_rival(tool, names, ANSWER_SECONDS)) for tool, title in RIVALS.items()]
    headers = ["", "right", "leaks missed", "false alarms", f"no answer in {ANSWER_SECONDS} s"]
    print_table([*headers, "median time, no leak", "median time, leak"], rows)
    errors = [
        abs(results[name]["bytes_per_iteration"] / LABELS[name]["bytes_per_iteration"] - 1)
        for name in names
        if "bytes_per_iteration" in LABELS[name]
    ]
    close = sum(error <= 0.1 for error in errors)
    print(
        f"\nrates within 10% of the label: {close} of {len(errors)}, worst {max(errors or [0]):.0%}"
    )


if __name__ == "__main__":
    main(sys.argv[1:] or list(LABELS))
