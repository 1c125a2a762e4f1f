"""The code that runs inside the measured process. It sends events and takes requests.

It imports only the standard library, psutil, msgspec and memray, so that it can run in another
environment.
"""
