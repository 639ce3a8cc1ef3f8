"""Errors that are not the engine's own fault. `docs/reference/operations.md` says what to do about each code."""


class EngineError(Exception):
    """Something that an operator must fix. `code` is stable; the text names the cause."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(f"{detail} [{code}]")
        self.code = code


class BrokerUnreachable(EngineError, TimeoutError):
    """No broker answered in time, or none would accept this client."""


class BadInput(ValueError):
    """Something that the caller must correct. Any other `ValueError` is a fault of the engine's."""
