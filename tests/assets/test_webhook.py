from http.server import BaseHTTPRequestHandler

import pytest
from planted import two_genres, write_project
from servers import HOST, MARK, serve_http

from thawline.assets.project.loading import load_project
from thawline.assets.steps.housekeeping import notify


def call_webhook(directory, url):
    notify(load_project(write_project(directory, two_genres(), schedule={"webhook": url})), "run", "A reason.")


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_reported_without_the_url(tmp_path, capfd, status):
    methods = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            methods.append(self.command)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response_only(status if self.command == "POST" else 200)
            self.send_header("Location", f"/moved/{MARK}")
            self.end_headers()

        do_GET = do_POST  # noqa: N815

    with serve_http(Handler) as url:
        call_webhook(tmp_path, f"{url}/{MARK}")
    message = capfd.readouterr().err
    assert methods == ["POST"]
    assert str(status) in message
    assert "schedule.webhook" in message
    assert MARK not in message


@pytest.mark.parametrize("url", [f"http://{HOST}:1/a {MARK}", f"http://{HOST}:{MARK}/"])
def test_an_invalid_url_is_reported_without_quoting_it(tmp_path, capfd, url):
    call_webhook(tmp_path, url)
    message = capfd.readouterr().err
    assert "InvalidURL" in message
    assert MARK not in message
