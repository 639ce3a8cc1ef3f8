"""Runs the agents, and gives them their stores and metrics."""
