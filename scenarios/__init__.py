"""The built-in workloads, installed as `memwatch.scenarios`.

Each imports its framework in its set-up, so that listing them stays quick.
"""
