"""The test kit. `docs/reference/testing.md` shows how to use its pytest fixtures."""
