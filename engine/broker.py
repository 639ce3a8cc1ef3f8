"""A local Apache Kafka, run from Apache's own jars, for trying the engine and for tests."""

import base64
import os
import re
import shutil
import socket
import subprocess
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from engine.clock import Patience
from engine.errors import EngineError

KAFKA_VERSION = "4.2.2"
"""Not 4.3 or 4.4, which workers refuse: `engine.kafka.releases` says why."""
HOST = "127.0.0.1"

_JARS = "org.apache.kafka:kafka_2.13:{}+org.slf4j:slf4j-simple:1.7.36"
_JAVA = 17
_READY = b"Kafka Server started"
_STOP_SECONDS = 20
_GIVEN_PORTS = deque[int](maxlen=1_000)

# The shell becomes Java, and leaves behind a watcher on a pipe from the parent. However the parent
# ends, the pipe closes, and the watcher kills its process group: itself and Java.
_WATCHED = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-'

_DEFAULTS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,"
    "SASL_PLAINTEXT:SASL_PLAINTEXT",
    "auto.create.topics.enable": False,
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 32 << 20,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6_000,  # a restart after a crash waits this long
}


class Broker:
    """One Kafka node on loopback. It ends when this process does, even after `kill -9`.

    `settings` are server properties, and win over the defaults. `listeners` adds ports to the plain one, such
    as `{"SASL_SSL": free_port()}`.

    For a cluster, give every node the same `cluster_id` and `controller.quorum.voters`, and its own `node.id`
    and `controller_port`; call `start(wait=False)` on all of them, then `wait_ready()`.
    """

    def __init__(
        self,
        data_dir: str | Path,
        port: int | None = None,
        settings: Mapping[str, object] | None = None,
        *,
        listeners: Mapping[str, int] | None = None,
        controller_port: int | None = None,
        cluster_id: str | None = None,
        version: str = KAFKA_VERSION,
        notify: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.data_dir = Path(data_dir).resolve()
        self.port = port or free_port()
        self.settings = dict(settings or {})
        self.listeners = dict(listeners or {})
        self.log = self.data_dir / "broker.log"
        self._controller_port = controller_port
        self._cluster_id = cluster_id or new_cluster_id()
        self._version, self._notify = version, notify
        self._lock = FileLock(self.data_dir / "broker.lock", thread_local=False)
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def pid(self) -> int | None:
        """Java's process id, while it runs."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self, *, wait: bool = True) -> Self:
        """Start on what the folder holds, and return once clients can connect."""
        if self.pid:
            return self
        self.kill()
        java = _java()
        self.data_dir.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise EngineError(
                "folder_in_use",
                f"another broker is using {self.data_dir}: stop it, or give another --data-dir",
            ) from None
        try:
            for port in (self.port, *self.listeners.values()):
                _check_free(port)
            self._launch([java, "-cp", os.pathsep.join(map(str, jars(self._notify, self._version)))])
            if wait:
                self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def wait_ready(self, timeout: float = 120) -> None:
        patience = Patience(timeout)
        while _READY not in self.log.read_bytes():
            if not self.pid:
                raise self._failure("stopped while starting")
            if patience.has_run_out():
                raise self._failure(f"was not ready after {timeout:g} s")
            time.sleep(0.05)

    def wait(self) -> None:
        """Block for as long as the broker runs. Its ending is an error, since nobody stopped it."""
        if self._process:
            self._process.wait()
        raise self._failure("stopped")

    def stop(self) -> None:
        """Shut down cleanly, or by force if that takes too long."""
        try:
            if self._process:
                self._process.terminate()
                self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._notify("Kafka did not shut down in time, so it is killed.")
        finally:
            self.kill()

    def kill(self) -> None:
        """End at once, as a crash would."""
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()
        self._lock.release(force=True)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _launch(self, java: list[str]) -> None:
        properties = self.data_dir / "server.properties"
        properties.touch(mode=0o600)  # settings may hold passwords
        properties.write_text(self._properties(), "ascii")
        with self.log.open("wb") as log:
            if not (self.data_dir / "kafka" / "meta.properties").exists():
                tool = [*java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "kafka.tools.StorageTool"]
                command = [*tool, "format", f"--cluster-id={self._cluster_id}", f"--config={properties}"]
                if subprocess.run(command, stdout=log, stderr=log, cwd=self.data_dir).returncode:
                    raise self._failure("could not prepare its folder")
            options = ["-Xmx1g", "-XX:MaxGCPauseMillis=20", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "kafka", *java, *options, "kafka.Kafka", str(properties)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.data_dir,
                start_new_session=True,  # Ctrl-C reaches only the parent, which stops things in order
            )

    def _properties(self) -> str:
        controller_port = self._controller_port or free_port()
        ports = {"PLAINTEXT": self.port, **self.listeners}
        advertised = ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())
        values = _DEFAULTS | {
            "listeners": f"{advertised},CONTROLLER://{HOST}:{controller_port}",
            "advertised.listeners": advertised,
            "controller.quorum.voters": f"{self.settings.get('node.id', 1)}@{HOST}:{controller_port}",
            "log.dirs": "kafka",
            **self.settings,
        }
        return "".join(f"{name}={_escaped(value)}\n" for name, value in values.items())

    def _failure(self, what: str) -> EngineError:
        causes = re.findall(
            r"^\S*(?:Exception|Error)\b.*", self.log.read_text(errors="replace"), re.MULTILINE
        )
        cause = f" ({causes[-1][:300]})" if causes else ""
        return EngineError("broker_failed", f"Kafka {what}{cause}: see {self.log}")


def jars(notify: Callable[[str], object] = lambda _: None, version: str = KAFKA_VERSION) -> list[Path]:
    """Kafka's jars, fetched once into jgo's cache."""
    import jgo
    from jgo.config import GlobalSettings

    cache = GlobalSettings.load().cache_dir
    cache.mkdir(parents=True, exist_ok=True)
    fetched = cache / f"kafka-{version}.fetched"
    with FileLock(cache / "kafka.lock"):
        if not fetched.exists():
            notify(f"Fetching Apache Kafka {version} (once, about 45 MB)...")
        try:
            found = jgo.build(_JARS.format(version)).all_jars
        except (OSError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise EngineError(
                "download_failed",
                f"could not fetch Kafka's jars ({cause}): check the network or HTTPS_PROXY and try again, "
                "or use a Kafka of your own with --bootstrap-server",
            ) from None
        fetched.touch()
    return found


def free_port() -> int:
    """The system may offer a port again while nothing listens on it yet, so the latest ones are passed over."""
    while True:
        with socket.create_server((HOST, 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _GIVEN_PORTS:
            _GIVEN_PORTS.append(port)
            return port


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(b"\x10" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    said = (
        subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr if java else ""
    )
    version = re.search(r'version "(?:1\.)?(\d+)', said)
    if java and version and int(version[1]) >= _JAVA:
        return str(Path(java).absolute())
    found = f"{java} is Java {version[1]}" if version else "none was found"
    raise EngineError(
        "java_missing",
        f"Kafka needs Java {_JAVA} or later, and {found}: install one (apt install default-jre-headless, "
        "or brew install openjdk), or point JAVA_HOME at one",
    )


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise EngineError(
            "port_taken",
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}): stop what uses it, "
            "or give another --port",
        ) from None


def _escaped(value: object) -> str:
    """A value as a Java properties file spells it."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(
        r"[^ -\[\]-~]", lambda c: "\\u" + c[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u"), text
    )
