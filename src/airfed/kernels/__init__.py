"""The kernels that do the heavy arithmetic, in three backends behind one interface (`backend.py`)."""
