"""The demo: simulated customers, and a live view of what the engine makes of them."""
