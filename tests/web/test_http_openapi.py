"""The server against its own OpenAPI document."""

import subprocess
import sys

import schemathesis
from web_site import Site

SETTINGS = """
[checks]
# A schema cannot say that an action must have been put, or that a time must not be in seconds.
positive_data_acceptance.expected-statuses = ["2xx", "409", "422"]
negative_data_rejection.expected-statuses = ["400", "405", "413", "415", "422"]
"""


def test_the_document_is_valid_and_its_examples_are_accepted(site):
    document = site.get("/openapi.json").body
    schemathesis.openapi.from_dict(document).validate()
    posts = {path: item["post"] for path, item in document["paths"].items() if "post" in item}
    assert len(posts) == 6
    for path, operation in posts.items():
        assert (
            site.post(path, operation["requestBody"]["content"]["application/json"]["example"]).status == 200
        )


def test_schemathesis_finds_nothing(engine_broker, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    flags = (
        "--checks all --phases examples,coverage,fuzzing --max-examples 15 --seed 1 --no-shrink --no-color"
    )
    with Site(engine_broker, tmp_path) as own:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{own.url}/openapi.json", *flags.split()]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
