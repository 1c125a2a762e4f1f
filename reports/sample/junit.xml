<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="memwatch" tests="3" failures="1" errors="0" time="18.190">
    <testcase classname="memwatch" name="examples/train.py:step" time="10.608">
      <failure type="leak" message="914 B per iteration (894 B to 917 B), linear over 31,139 iterations">leak  examples/train.py:step  914 B per iteration (894 B to 917 B), linear over 31,139 iterations
  signal        live heap, 22.4 GiB per hour of this loop; RSS +28.5 MiB in the run
  impact        10,000 iterations add 8.72 MiB; the limit of 23.5 GiB (this machine's memory) is reached after about 27,000,000 iterations, or 1 h 2 min of this loop
  allocated at  examples/train.py:14   loss = tf.reduce_mean(tf.matmul(batch, weights))  (89%)
                examples/train.py:15   history.append(loss)  (7%)
  what grows    EagerTensor float32 [] on CPU:0: +1 per iteration, 4 B each
  held by       train.history  (list, +1 item per iteration)
  tried         emptying train.history each epoch: it worked, 0 B per iteration left
  try           each item of history costs 914 B; keep float(tensor) or a running mean; collections.deque(maxlen=N) in its place would bound it, but drops the oldest data
  explained     the traced growth is 100% of the measured growth
  peak          296 MiB of private memory</failure>
    </testcase>
    <testcase classname="memwatch" name="examples/train.py:buffered_step" time="5.012">
      <system-out>bounded  examples/train.py:buffered_step  live heap grew by 1.73 MiB, then no growth above 2.3 B per iteration in 17,760 iterations
  peak  267 MiB of private memory</system-out>
    </testcase>
    <testcase classname="memwatch" name="examples/train.py:fixed_step" time="2.570">
      <system-out>clean  examples/train.py:fixed_step  no growth above 2.03 B per iteration in 4,032 iterations
  peak  267 MiB of private memory</system-out>
    </testcase>
  </testsuite>
</testsuites>
