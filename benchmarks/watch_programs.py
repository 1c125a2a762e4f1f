"""`memwatch watch` on three whole programs, as they leak and with the flag that fixes each."""

from harness import HERE, print_table, run_memwatch

from memwatch.units import format_size

# The fix, and the model-labelled lines that make and keep what leaks.
PROGRAMS = {
    "train_convnet.py": ("--keep-last", (40, 43)),
    "custom_loop.py": ("--tensor-rate", (47,)),
    "serve_requests.py": ("--expire", (31, 23)),
}
ROUNDS = 3


def watched(name, *flags):
    return run_memwatch(HERE / "programs" / name, *flags, command="watch")["results"][0]


def main():
    rows = []
    for name, (fix, lines) in PROGRAMS.items():
        leaks = [watched(name) for _ in range(ROUNDS)]
        fixed = [watched(name, fix)["verdict"] for _ in range(ROUNDS)]
        sites = [leak["diagnosis"]["sites"] for leak in leaks if leak["verdict"] == "leak"]
        right = sum(bool(found) and found[0]["line"] in lines for found in sites)
        rate = f"{format_size(leaks[0]['bytes_per_iteration'])} per {leaks[0]['unit']}"
        rows.append([name, f"{len(sites)} of {ROUNDS}", right, rate, ", ".join(fixed)])
    print_table(["program", "called a leak", "right line first", "rate", "fixed"], rows)


if __name__ == "__main__":
    main()
