"""From a journal to a verdict. Everything here is a pure function of its arguments."""
