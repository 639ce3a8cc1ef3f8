"""The engine's logic. Nothing here does I/O: time and randomness are arguments."""
