"""From samples to a verdict. Everything here is a pure function of its arguments."""
