"""The agents. Each takes a batch, calls the core and emits. `docs/architecture.md` says why each is exact."""
