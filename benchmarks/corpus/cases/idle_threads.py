"""Starts a heartbeat thread for every 25th request and never stops it."""
import itertools
import threading
import time

calls = itertools.count()
stop = threading.Event()


def step():
    time.sleep(0.002)
    if next(calls) % 25 == 0:
        threading.Thread(target=stop.wait, daemon=True).start()
