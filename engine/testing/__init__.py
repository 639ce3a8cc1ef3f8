"""The test kit. `docs/testing.md` shows how to use its pytest fixtures."""
