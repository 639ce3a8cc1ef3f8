"""A worker's folder. It holds only caches of what is in Kafka."""

import shutil
from pathlib import Path

import structlog
from filelock import FileLock, Timeout

from engine.errors import EngineError
from engine.kafka.formats import FORMAT, check_version

log = structlog.get_logger()


class Folder:
    """`DATA_DIR/PREFIX`, held by one worker at a time."""

    def __init__(self, data_dir: Path, prefix: str) -> None:
        self.path = data_dir.absolute() / prefix
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path / "lock")
        try:
            # The processes of a worker that was just killed take a moment to go.
            self._lock.acquire(timeout=1)
        except Timeout:
            detail = f"another worker is using {self.path}: give each worker its own --data-dir"
            raise EngineError("folder_in_use", detail) from None
        version = self.path / "format"
        if version.exists() and (text := version.read_bytes().strip()).isdigit():
            check_version(int(text), FORMAT, f"the folder {self.path}")
        version.write_text(f"{FORMAT}\n")

    def emptied(self, name: str) -> Path:
        shutil.rmtree(self.path / name, ignore_errors=True)
        (self.path / name).mkdir()
        return self.path / name

    def cache_of(self, topic: str, topic_id: str) -> Path:
        """Where the cache of a topic goes. One made from another cluster's topic of that name is removed."""
        mine = self.path / topic / topic_id.replace("/", "_").replace("+", "-")
        mine.mkdir(parents=True, exist_ok=True)
        for other in set(mine.parent.iterdir()) - {mine}:
            log.warning("foreign_store_removed", folder=str(other))
            shutil.rmtree(other)
        return mine
