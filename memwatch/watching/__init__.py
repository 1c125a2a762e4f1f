"""Watching a job that drives its own loop.

    in the job:  hooks, a callback or step()  ->  agent (samples, traces)  --events-->  analyst
                                                                           <--orders--

Under `memwatch watch` the analyst is in the parent process, so that it outlives the job.
"""
