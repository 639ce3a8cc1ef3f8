"""Who is let in."""

import base64
import socket

import pytest
from web_site import request

from engine.config import Config
from engine.errors import EngineError
from engine.web.server import web_job


@pytest.mark.parametrize("token", [None, "", " "])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_it_will_not_listen_beyond_loopback_without_a_token(host, token):
    with pytest.raises(EngineError, match="ENGINE_HTTP_TOKEN"):
        web_job(Config(http_host=host, http_port=0, http_token=token))


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(EngineError, match=f"127.0.0.1:{port}: Address already in use"):
            web_job(Config(http_port=port))


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"Origin": "https://shop.example"}, "cross_site"),
        ({"Origin": "null"}, "cross_site"),
        ({"Origin": "http://127.0.0.1:1"}, "cross_site"),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, "cross_site"),
        ({"Sec-Fetch-Site": "same-site"}, "cross_site"),
        ({"Host": "shop.example", "Origin": "http://shop.example"}, "bad_host"),
        ({"Host": "localhost.shop.example"}, "bad_host"),
        ({"Host": "127.0.0.1.shop.example:80"}, "bad_host"),
        ({"Host": "[::1"}, "bad_host"),
    ],
)
def test_other_sites_can_neither_read_nor_write(site, headers, reason):
    for answer in (site.get("/v1/beliefs", headers), site.post("/v1/actions", [], headers)):
        assert (answer.status, answer.body["reason"]) == (403, reason)
        assert "Access-Control-Allow-Origin" not in answer.headers


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:8080"])
def test_loopback_has_several_names(site, host):
    assert site.post("/v1/actions", [], {"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data"])
def test_what_a_form_can_send_is_refused(site, kind):
    answer = site.post("/v1/decide", request("web"), {"Content-Type": kind})
    assert (answer.status, answer.body["reason"]) == (415, "content_type")


def test_another_site_may_link_to_the_dashboard_but_not_frame_it(site):
    page = site.get("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert page.status == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert site.get("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}).status == 403


def test_a_token_guards_all_but_the_probes(locked_site):
    token = locked_site.worker.settings["http_token"]
    wrong = ["", "Bearer", "Bearer wrong", f"Bearer {token}x", "Basic !", "Basic \xe9", f"Token {token}"]
    right = [f"Bearer {token}", f"Basic {base64.b64encode(f'anyone:{token}'.encode()).decode()}"]
    for path in ["/", "/dashboard/main.js", "/dashboard/state", "/v1/beliefs", "/metrics", "/openapi.json"]:
        assert {locked_site.get(path, {"Authorization": given}).status for given in wrong} == {401}
        assert {locked_site.get(path, {"Authorization": given}).status for given in right} == {200}
    for path in ["/v1/decide", "/v1/actions", "/dashboard/save", "/dashboard/preview", "/dashboard/why"]:
        assert locked_site.post(path, {}).status == 401
    assert locked_site.get("/healthz").status == 200
    assert "ready" in locked_site.get("/readyz").body

    allowed = {"Authorization": right[1], "Host": "engine.example"}
    assert locked_site.get("/v1/actions", allowed).status == 200
    assert locked_site.get("/v1/actions", allowed | {"Sec-Fetch-Site": "cross-site"}).status == 403
    assert token not in locked_site.worker.log_file.read_text()
