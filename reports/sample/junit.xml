<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="memwatch" tests="3" failures="1" errors="0" time="37.488">
    <testcase classname="memwatch" name="examples/train.py:step" time="26.688">
      <failure type="leak" message="912 B per iteration (877 B to 913 B), linear over 15,372 iterations">leak  examples/train.py:step  912 B per iteration (877 B to 913 B), linear over 15,372 iterations
  signal        live heap, 3.57 GiB per hour of this loop; RSS +8.21 MiB in the run
  impact        10,000 iterations add 8.7 MiB; the limit of 23.5 GiB (this machine's memory) is reached after about 27,000,000 iterations, or 6 h 30 min of this loop
  allocated at  examples/train.py:14   loss = tf.reduce_mean(tf.matmul(batch, weights))
  what grows    EagerTensor float32 [] on CPU:0: +1 per iteration, 4 B each
  held by       train.history  (list, +1 item per iteration)
  tried         emptying train.history each epoch: it worked, 0 B per iteration left
  try           keep float(tensor) or a running mean, or bound the list with collections.deque(maxlen=N)
  explained     the traced growth is 90% of the measured growth
  peak          315 MiB of private memory</failure>
    </testcase>
    <testcase classname="memwatch" name="examples/train.py:buffered_step" time="7.259">
      <system-out>bounded  examples/train.py:buffered_step  live heap grew by 1.74 MiB, then no growth above 17.5 B per iteration in 4,833 iterations
  peak  307 MiB of private memory</system-out>
    </testcase>
    <testcase classname="memwatch" name="examples/train.py:fixed_step" time="3.540">
      <system-out>clean  examples/train.py:fixed_step  no growth above 8.41 B per iteration in 1,100 iterations
  peak  306 MiB of private memory</system-out>
    </testcase>
  </testsuite>
</testsuites>
