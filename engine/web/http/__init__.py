"""The HTTP server, whatever it serves."""
