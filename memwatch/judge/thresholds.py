"""Every number that a verdict depends on, each with its reason."""

from memwatch.model import SignalName

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# --- The least growth of each signal that counts ---

RESOLUTIONS: dict[SignalName, float] = {
    "python_heap": 4 * KIB,  # Python's free lists and small caches settle within this
    "mapped": 32 * KIB,  # a few pages, which any library may map once
    "child_memory": MIB,  # it is read from RSS, which moves in larger steps
    "device": 4 * KIB,  # a few scalar tensors
    "allocations": 4,  # the temporaries of one step
}
"""The heap, RSS and the counts are not here: their instrument states their resolution."""

BUSY_THREAD_SECONDS = 0.002
"""Other threads that used more processor time than this ran, so their caches may have filled."""

SETTLING_ITERATIONS = 40
"""A framework's first calls fill its caches steadily, so a shorter run needs more growth."""

MOST_SETTLING_FACTOR = 2
"""The most that a short run raises the resolution. More would hide leaks in slow steps."""

POOL_WANDER_DEVIATIONS = 3
"""A pool counts whole chunks, so its count wanders at random as tensors are replaced.

A random walk stays within three standard deviations nearly always.
"""

FEWEST_EDGE_POINTS, EDGE_SLACK, EDGE_SPAN = 8, 0.005, 1 / 2
"""A pool's lowest counts are a line if this many lie within this share of its rise from it.

They must span this share of the judged part. A count that only wanders never does all that.
"""

POOL_REGION_FACTOR = 8
"""A pool takes regions from the heap that double, which reads as up to this many times its use."""

OVERSIZE_SHARE, OVERSIZE_BYTES = 0.06, 512 * KIB
"""malloc hands out a free block whole if it is only a little too large.

While a new leak uses up such blocks, its rate reads too high by at most these amounts.
"""

# --- The shape of one signal ---

CONFIDENCE = 0.99
"""Of the rate's interval. A gate compares many rates, so 95% would fail too often."""

MOST_FITTED_POINTS = 400
"""The Theil-Sen fit takes time in proportion to the square of the number of points."""

FEWEST_POINTS_TO_HALVE = 6
"""Each half of the data needs three points for a slope of its own."""

FEWEST_GAINS_FOR_A_JUMP = 4
LONE_JUMP_FACTOR = 4
"""A jump this many times the next largest is a one-time cost, and is left out of the rate."""

FEWEST_POINTS, FEWEST_ITERATIONS = 5, 100
"""Growth needs one or the other. A few samples of a few calls can be warm-up."""

FEWEST_POINTS_TO_SMOOTH = 16
"""With fewer points, a median filter would remove real growth along with the spikes."""

UNTRUSTED_POINTS, POINTS_PER_UNTRUSTED = 2, 12
"""The last points are left off the floor, because no later sample shows if they come down."""

WARM_UP_SHARE = 1 / 4
"""Most caches fill early, so steady growth is read from the rest of the run."""

TAIL_SHARE = 1 / 2
"""Growth must pass the threshold within this last part of the run."""

FEWEST_TAIL_POINTS = 12
"""Growth in the last half alone needs two points in each stretch."""

CHURN_QUANTILE = 0.95
"""Churn is how far the signal moves above its floor, without its rarest highs."""

CHURN_MARGIN = 1.5
"""The floor of a sawtooth rises by one tooth at its end, so growth must clear more than that."""

SPIKE_FACTOR = 20
"""Churn this many times that of the smoothed signal is lone spikes, which leave the floor exact."""

STRETCHES, FEWEST_GROWING_STRETCHES = 6, 5
"""Steady growth shows in all but one stretch. A resized table can take one."""

STRETCH_PACE = 1 / 2
"""A stretch counts as growing if it gains this share of what the median stretch gains."""

STEADY_PACE = 0.65
"""Late growth as a share of early growth. A square root just passes, and a logarithm does not."""

STRAIGHT_PACE = 0.85
"""Below this, growth is reported as slowing. Half a run is less evidence, and must keep it."""

FEWEST_STEPS, MOST_STEPS = 4, 16
"""Fewer steps can be one-time costs. More steps are read as a line."""

STEP_SHARE = 1 / 50
"""A rise of less than this share of the whole gain is too small to be a step."""

STEP_WARM_UP_SHARE = 1 / 20
"""Steps this early in the run are warm-up."""

SHORTEST_STEP_GAP = 1 / 12
"""Steps that are all closer than this share of the run are a ramp that has stopped."""

OVERDUE_STEP_FACTOR = 2.2
"""An array that doubles waits twice as long for each step. After a longer wait, it has stopped."""

LEVEL_SHARE = 1 / 4
"""Growth has stopped if the signal is level for this last part of the run."""

FEWEST_LEVEL_POINTS = 3
"""Two points are level by chance too often."""

PERIOD_SHARE = 1 / 8
"""Two late steps that are further apart than this share of the run may be a periodic leak."""

# --- One verdict from all signals ---

SIGNAL_WEIGHTS: dict[SignalName, float] = {"python_heap": 1e-6, "device": 2.0}
"""Which signal is named when several grow.

The heap includes Python's objects, so it comes first. It shows a pool only in doubling steps,
which can read up to twice the real rate, so the pool's own count comes before it.
"""

BOUNDED_FROM = 256 * KIB
"""A smaller one-time gain is ordinary warm-up, and is called clean."""

FRAGMENTATION_FROM = 32 * MIB
"""RSS moves by 10 to 15 MB on code that does not leak, so this is twice that."""

UNACCOUNTED_SHARE = 1 / 4
"""RSS growth is split into its parts if live memory leaves this share of it, and 32 MiB, open."""

LEAST_CAP_SHARE = 0.02
"""A container with a smaller share of the growth is not worth naming."""

WEIGHED_CAP_SLACK, ESTIMATED_CAP_SLACK = 0.05, 0.25
"""How much growth may be left when containers with a cap are taken to account for all of it.

An estimate from object sizes misses native memory, so it gets more room.
"""

CAP_GRACE = 1.5
"""A cap still counts for this many times its filling time, until the curve shows the bend."""

HEAP_AHEAD_FACTOR = 1.5
"""If the heap rises this much faster than a leak of Python objects, the result says so."""

COARSER_FACTOR = 2
"""A signal whose detection limit is this many times the heap's gets a note."""

HOST_POOL_SHARE = 1 / 4
"""A pool is in host memory if the heap, which shows it in doubling steps, gained this share."""

FEWEST_LEVEL_ITERATIONS = 30
"""Fewer calls of a step cannot show a leak of a few KiB per call, so they are not called clean."""

HIDDEN_FACTOR = 2
"""A leak of Python objects is a lower bound if the heap could hide this many times its rate."""

# --- Growth in a part of a loop ---

EDGE_SHARE = 1 / 50
"""Growth starts and ends where the signal is within this share of the gain from its level."""

FEWEST_LATE_SAMPLES = 8
"""Growth that starts late needs this many samples of its own to show that it is steady."""

FREED_SHARE = 1 / 2
"""The growth was freed if less than this share of it is left."""

REGROWTH_SHARE = 1 / 4
"""Memory that rises by this share again after it was freed is a buffer that is flushed."""

LOADING_LEVEL_SHARE = LEVEL_SHARE / (1 - LEVEL_SHARE)
"""Growth was loading if memory then stays level for this share of the time that it grew."""

WORK_SECONDS, WORK_PROCESSOR_SHARE = 5.0, 0.2
"""A shorter level counts as work if it lasts this long and uses this share of a processor."""

# --- A whole job ---

FEWEST_QUICK_ITERATIONS = 30
"""Fewer batches or calls are usually a warm-up or a check of the model."""

SLOW_CALL_SECONDS = 0.3
"""A call this slow is a whole `fit` or trial, so a few of them can be judged."""

LARGE_GAIN = 64 * MIB
"""A loop that gains this much is judged even if it is short."""

LARGE_UNJUDGED_GAIN, LARGE_UNJUDGED_SHARE = 256 * MIB, 0.25
"""Growth after the last loop that passes both is too large to call the job clean."""

LOOP_PREFERENCES = {"epoch": 1.0, "request": 0.9, "batch": 0.5, "second": 0.3, "task": 0.25}
USUAL_LOOP_PREFERENCE = 0.8
"""When loops are nested, the outer one is judged, because its samples are more alike.

Seconds are counted beside a worker's tasks only if those are slow, and then show more.
"""

AMPLE_SAMPLES, FEW_SAMPLES_PREFERENCE = 6, 0.1
"""An outer loop with fewer samples gives way to the loop inside it."""

BRIEF_PHASE_SHARE = 0.2
"""A phase this much shorter than the longest decides the verdict only if it leaks or is large."""

MINOR_CAUSE_SHARE = 0.1
"""Every `fit` keeps a history. A cause under this share of the tolerance is not listed."""

LEAST_ATTACHED_ALLOWANCE = 2 * MIB
"""A short watch of an old job gets almost none of its tolerance, and small caches would fail it."""
KILLED_RATE, KILLED_GAIN = 64 * KIB, 2 * MIB
"""In a job that was killed, growth that passes both is a leak, whatever its share of the process.

A healthy `fit` gains a few KiB per epoch.
"""

SERVER_RATE, SERVER_GAIN = 4 * KIB, 2 * MIB
"""In a server's worker, growth that passes both is a leak, whatever its share of the process.

A healthy worker that calls a Keras model gains under 1 KiB per request while its caches fill.
"""

SUSPECTED_TOLERANCE_SHARE = 0.5
"""A job is explained from this share of its tolerance, so the cause is known when it counts."""

LEAST_EARLY_SECONDS = 0.5
"""No loop gets a warning sooner, because caches fill at first."""

LOADING_SECONDS = 600.0
"""A job that has not used its framework yet may be loading data for this long without a warning."""

# --- A job's processes ---

MAIN_CHILD_SHARE = 1 / 2
"""A child that ran for this share of the job may be its real work, so it needs a verdict."""

SUCCESSOR_SLACK_SECONDS = 1.0
"""A worker's successor can start this long before memwatch sees that the worker has ended."""

RECYCLING_SLACK = 1.5
"""Servers vary the age at which they recycle a worker. A much older one is not being recycled."""

EXPLAINED_PREFERENCE = 2
"""A leak's line and its holder each count as this factor on its rate, when one leak is chosen."""

LEAST_COPIED, LEAST_COPIED_SHARE = 32 * MIB, 0.1
"""Every fork copies some of the interpreter's pages. Copying that passes both is reported."""

ROUTE_SHARE_RANGE, OTHER_ROUTES_SHARE = (0.5, 2.0), 0.2
"""A route is named if its growth is in this range of the leak's, and the others add this little.

The range is wide, because the quick reading after each request only estimates small objects.
"""

FEWEST_ROUTE_READINGS = 5
"""The median of fewer requests may be a one-time cost."""

# --- Which leaks pass ---

EXPECTED_MARGIN = 2
"""An expected leak passes up to this many times its marked rate, which varies between versions."""

USUAL_UNEXPLAINED_SHARE, MOST_UNEXPLAINED_SHARE, TRACING_NOISE = 0.1, 0.3, 512
"""Tracing misses a few percent of a leak, and some hundred bytes per iteration of a slow step."""

# --- When a run without fixed counts ends. Times and counts grow with the budget. ---

LINEAR_ITERATIONS = 40_000
"""Growth is followed this far, so that the usual cache sizes, up to 32,768, fill first."""

EXPECTED_ITERATIONS, EXPECTED_RATE_RANGE = 12, (0.5, 1.5)
"""A leak near its marked rate was confirmed by a long run before, so a short one is enough."""

FLAT_ITERATIONS, FLAT_SECONDS = 1_000, 1.0
"""A level series ends after both, which leaves time for growth from a background thread."""

NOISY_SECONDS = 4.0
"""Noise widens the detection limit, and a longer run narrows it again."""

FEW_ITERATIONS = 100
"""With fewer iterations, the detection limit that the budget could reach is only a guess."""

SLOW_BUDGET_SHARE, SLOWEST_BUDGET_SHARE = 1 / 4, 1 / 2
"""How much of the budget a level step gets if it cannot reach FLAT_ITERATIONS or FEW_ITERATIONS."""

AMPLE_LEVEL_ITERATIONS, AMPLE_RISING_ITERATIONS = 60, 200
"""The default budget stretches until a level step, or one that may be rising, has run this often.

Each `fit` keeps a few KiB, which takes about that many calls to stand clear of the threads' caches.
"""

USEFUL_LIMIT = 16 * KIB
"""The default budget also stretches if a leak may hide more than this, or is itself less."""

LARGEST_GROWTH = 2 * GIB
MOST_COUNTS: dict[SignalName, int] = {"descriptors": 800, "threads": 500, "children": 200}
"""A run ends here, before it harms the machine or meets the usual limit of 1,024 descriptors."""

# --- Remedies ---

REMEDY_EPOCHS, REMEDY_SECONDS = 16, (0.5, 4.0)
"""A remedy gets enough epochs to smooth, in a few seconds, because several may be tried."""

REMEDY_CLEARANCE = 10
"""Its run is long enough for the untreated leak to be this many times the detection limit."""

STOPPED_SHARE, STOPPED_RSS_SHARE, REDUCED_SHARE = 0.02, 0.1, 0.8
"""The share of the rate that may be left if a remedy worked, or helped. RSS is noisier."""

RSS_TRIAL_SHARE = 0.8
"""A remedy for freed memory runs until the untreated step had gained this share of it."""

# --- A soak's speed ---

SPEED_WARM_UP_SHARE = 0.1
"""Thread pools and caches settle in this first part of a soak."""

MOST_DRIFT_PARTS, FEWEST_DRIFT_PARTS = 24, 8
"""A drift is fitted over parts of equal time. With fewer parts, its interval means little."""

STEPS_FOR_A_TAIL = 100
"""A part needs this many steps to have a 99th percentile."""

LEAST_DRIFT = 0.05
"""Other load on the machine easily changes a speed by less than this."""

# --- Logs and curves ---

FEWEST_ALLOCATIONS = 20
"""A shorter log cannot tell a leak from memory that is in use."""

CURVE_RESOLUTION, CURVE_RESOLUTION_SHARE = 4 * MIB, 0.01
"""A curve shows RSS, which moves by this much without any new allocation."""

EXIT_SHARE, EXIT_FALL = 1 / 20, 0.1
"""A fall by a tenth within this last part of a curve is the process freeing memory as it exits."""

LEAST_FALL_RESOLUTIONS, LEAST_FALL_NOISE = 4, 6
"""A fall is this many times the resolution, and this many times the usual move between rows."""

FALL_SHARE_OF_LARGEST = 1 / 2
"""Restarts give back similar amounts. Smaller falls are phases of the work, such as validation."""

LARGE_FALL_SHARE, LARGE_FALL = 0.2, 512 * MIB
"""A fall that passes neither is the usual work of a collector or a buffer."""

GAP_FACTOR, GAP_QUANTILE = 1.9, 0.75
"""One missing row doubles the interval. The upper quartile allows for uneven sampling."""

KILLED_LIMIT_SHARE = 0.9
"""The last sample before an out-of-memory kill is a little below the limit."""

SHORTEST_RUN_SECONDS, MOST_QUICK_RESTARTS = 120.0, 12
"""A process is not restarted so quickly and so often without a gap, so that is a buffer."""

LONE_RESTART_FALL = 1 / 2
"""A single fall by this share, after growth for most of the curve, is taken for a restart."""

LONGEST_RUNS_JUDGED = 5
"""Of the runs between falls, these are enough for a majority. Each costs a fit."""

SUCCESSOR_OVERLAP = 0.1
"""Monitoring reports a dead pod for some minutes, so its successor may overlap it by this share."""

MOST_INTERLEAVED, INTERLEAVED_FACTOR = 16, 4
"""Rows are several series if each is this much closer to the one a few rows back than to the last.

A machine seldom has more cards or ranks than that.
"""

SAWTOOTH_RISING_SHARE = 0.7
"""Evenly timed rows that repeat, and rise this often, are one sawtooth and not several series."""
