import os
import select
import socket
import subprocess
import sys

import psutil
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from engine.broker import HOST, Broker, free_port
from engine.errors import EngineError


def topics(address):
    admin = AdminClient({"bootstrap.servers": address})
    return set(admin.list_topics(timeout=30).topics)


def test_topics_survive_kill_9_of_the_command_and_a_restart_on_another_port(tmp_path):
    folder, port = tmp_path / "données 1", free_port()
    command = [sys.executable, "-m", "engine", "broker", "--port", str(port), "--data-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert f"ready at {HOST}:{port}" in parent.stdout.readline()
            admin = AdminClient({"bootstrap.servers": f"{HOST}:{port}", "log_level": 0})
            admin.create_topics([NewTopic("kept", 1)])["kept"].result(30)
            [java] = psutil.Process(parent.pid).children()
            listening = [c.laddr.ip for c in java.net_connections() if c.status == "LISTEN"]
            assert {ip.removeprefix("::ffff:") for ip in listening} == {HOST}
            with pytest.raises(EngineError, match="another broker is using"):
                Broker(folder).start()
            with socket.create_connection((HOST, port)) as connection:
                parent.kill()
                assert select.select([connection], [], [], 30)[0], "Kafka outlived its parent"
        finally:
            parent.kill()
    with Broker(folder) as again:
        assert again.port != port
        assert topics(again.address) == {"kept"}
        pid = again.pid
    assert not psutil.pid_exists(pid)


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server((HOST, 0)) as taken, pytest.raises(EngineError, match="another --port"):
        Broker(tmp_path, taken.getsockname()[1]).start()


def test_a_bad_property_is_named(tmp_path):
    with pytest.raises(EngineError, match=r"num\.partitions"):
        Broker(tmp_path, settings={"num.partitions": "many"}).start()


@pytest.mark.parametrize(("version", "said"), [(None, "none was found"), ("1.8.0_392", "is Java 8")])
def test_a_missing_or_old_java_is_named(tmp_path, monkeypatch, version, said):
    if version:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(EngineError, match=f"Java 17 or later, and .*{said}"):
        Broker(tmp_path).start()


def test_a_failed_download_gets_one_line(tmp_path):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        proxy = f"http://{HOST}:{closed.getsockname()[1]}"
        offline = {
            "HOME": str(tmp_path),
            "JGO_CACHE_DIR": str(tmp_path / "jgo"),
            "M2_REPO": str(tmp_path / "m2"),
        }
        offline |= {"https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        command = [sys.executable, "-m", "engine", "broker", "--port", "0", "--data-dir", tmp_path]
        done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: could not fetch Kafka's jars")
    assert "Traceback" not in done.stderr


def test_no_port_is_handed_out_twice():
    """A broker needs several before it listens on any."""
    ports = [free_port() for _ in range(500)]
    assert len(set(ports)) == len(ports)
