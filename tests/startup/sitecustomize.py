"""Runs first in each process that the tests start, since conftest.py puts this folder on PYTHONPATH.

PyTorch and Numba make a million lasting objects. Searching them for garbage takes seconds, once while they
are imported and again at the exit.
"""

import atexit
import gc

gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)
