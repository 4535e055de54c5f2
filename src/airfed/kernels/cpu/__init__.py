"""Compiled kernels. Numba builds them on first use and caches them; they release the interpreter lock.

The cache is invalidated by file: after editing a file that others import, delete `__pycache__` here.
"""
