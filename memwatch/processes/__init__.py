"""Starting processes, calling into them, and leaving none behind.

    memwatch -> launcher -> worker

A launcher imports a framework once for all its workers, and cleans up if memwatch is killed.
A worker is forked or spawned, and is the only place where a scenario's code runs.
"""
