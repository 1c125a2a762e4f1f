"""Worker processes: starting them, calling into them, and leaving none behind.

memwatch  ->  launcher (imports TensorFlow once, outlives a killed parent to clean up)
                ->  worker (forked or spawned; the only place where a user's code runs)
"""
