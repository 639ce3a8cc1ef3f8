"""The agents. Each takes a batch, calls the core and emits. `docs/reference/architecture.md` says why each is exact."""
