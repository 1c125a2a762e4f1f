"""Where events come from: a step, a watched job, a process seen from outside, or a log."""
