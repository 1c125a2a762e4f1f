"""Running a step that memwatch drives, in a worker or in the calling process."""
