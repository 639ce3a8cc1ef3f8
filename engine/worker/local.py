"""`engine worker` as a child process, for the demo, the test kit and the benchmarks."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, get_args

from engine.clock import Patience
from engine.config import Role
from engine.errors import EngineError

_COMMAND = (sys.executable, "-m", "engine")


class LocalWorker:
    """Keywords are the worker's settings, such as `policy="thompson"`. It ends when this process does."""

    def __init__(
        self,
        bootstrap_server: str,
        prefix: str,
        data_dir: Path,
        *,
        command: Sequence[str] = _COMMAND,
        **settings: Any,
    ) -> None:
        self.data_dir = data_dir
        self.log_file = data_dir.with_name(f"{data_dir.name}.log")
        self.settings = {
            "bootstrap_server": bootstrap_server,
            "prefix": prefix,
            "data_dir": data_dir,
            **settings,
        }
        self.process: subprocess.Popen[bytes] | None = None
        self._command = command

    def start(self, *, wait: bool = True) -> Self:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ENGINE_")}
        for name, value in self.settings.items():  # not as flags: other users can read those
            if value is not None:
                environment[f"ENGINE_{name.upper()}"] = (
                    json.dumps(value) if isinstance(value, dict | list) else str(value)
                )
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*self._command, "worker", "--stop-with-stdin"],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if wait:
            self.wait_ready()
        return self

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def url(self) -> str:
        """Where a ready worker with an `http_port` serves."""
        return str([entry["url"] for entry in self.events("ready") if entry["role"] == "web"][-1])

    def events(self, name: str) -> list[dict[str, Any]]:
        """The log's entries of one kind, since the last start."""
        lines = self.log_file.read_text(errors="replace").split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{") and f'"{name}"' in line]
        return [entry for entry in entries if entry["event"] == name]

    def wait_ready(self, timeout: float = 90) -> None:
        roles = self.settings.get("role") or list(get_args(Role))
        wanted = set([roles] if isinstance(roles, str) else roles) | (
            {"web"} if "http_port" in self.settings else set()
        )
        patience = Patience(timeout)
        while not wanted <= {entry["role"] for entry in self.events("ready")}:
            if not self.running or patience.has_run_out():
                state = f"was not ready after {timeout:g} s" if self.running else "stopped"
                self.kill()
                raise EngineError("worker_failed", f"the worker {state}:\n{self.log_tail()}")
            time.sleep(0.02)

    def log_tail(self) -> str:
        return self.log_file.read_text(errors="replace")[-3_000:].strip()

    def signal(self, number: int) -> None:
        """Send a signal to all of the worker's processes."""
        if self.process and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def stop(self) -> int | None:
        """Stop as an operator would, and return the exit status."""
        if self.process:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(15)
        return self.kill()

    def kill(self) -> int | None:
        self.signal(signal.SIGKILL)
        if self.process is None:
            return None
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()
