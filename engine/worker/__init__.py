"""The worker: its processes, its folder and its health."""
