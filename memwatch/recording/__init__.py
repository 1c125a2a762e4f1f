"""A job's events: kept in bounded memory, streamed to a file, and judged."""
