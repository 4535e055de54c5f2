"""The backend in Triton. Only `backend.py` can be imported where Triton is missing."""
