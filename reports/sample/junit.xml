<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="memwatch" tests="3" failures="1" errors="0" time="18.503">
    <testcase classname="memwatch" name="examples/train.py:step" time="11.731">
      <failure type="leak" message="914 B an iteration (910 B to 915 B), linear over 33,276 iterations">leak  examples/train.py:step  914 B an iteration (910 B to 915 B), linear over 33,276 iterations
  signal        live heap, 16.7 GiB in an hour of this loop; RSS +30.7 MiB in the run
  allocated at  examples/train.py:14   loss = tf.reduce_mean(tf.matmul(batch, weights))
  what grows    EagerTensor float32 [] on CPU:0: +1 an iteration, 4 B each
  held by       train.history  (list, +1 item an iteration)
  try           keep float(tensor) or a running mean, or bound the list with collections.deque(maxlen=N)
  explained     what was traced comes to 88% of the measured growth
  tried         emptying train.history each epoch: it worked, 0 B an iteration left</failure>
    </testcase>
    <testcase classname="memwatch" name="examples/train.py:buffered_step" time="4.765">
      <system-out>bounded  examples/train.py:buffered_step  live heap grew by 1.73 MiB, then no growth above 4.83 B an iteration in 12,406 iterations</system-out>
    </testcase>
    <testcase classname="memwatch" name="examples/train.py:fixed_step" time="2.006">
      <system-out>clean  examples/train.py:fixed_step  no growth above 1.96 B an iteration in 4,462 iterations</system-out>
    </testcase>
  </testsuite>
</testsuites>
