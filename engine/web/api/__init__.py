"""Deciding, recording and putting over HTTP."""
