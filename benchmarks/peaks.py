"""The peak that a soak's plan predicts, against the measured one, for every built-in model.

Arguments go to `memwatch soak`, as in `peaks.py --batch-size 8`.
"""

import sys

from harness import print_table, run_memwatch

from memwatch.units import format_size


def main():
    run = run_memwatch(
        "models.*", "--duration", "30s", "--no-explain", *sys.argv[1:], command="soak"
    )
    rows = []
    for result in run["results"]:
        predicted, measured = result["plan"]["predicted_peak_bytes"], result["peak_bytes"]
        sizes = (format_size(predicted), format_size(measured), f"{predicted / measured - 1:+.0%}")
        steps = (result["iterations"], result["verdict"])
        rows.append([result["name"], result["plan"]["batch_size"], *sizes, *steps])
    print_table(["model", "batch", "predicted", "measured", "error", "steps", "verdict"], rows)


if __name__ == "__main__":
    main()
