"""The server against real HTTP clients: protocol upgrades, header size and keep-alive."""

import http.client
import json
import socket
import subprocess
import time
from contextlib import closing, suppress

import pytest
from observe import served
from planted import two_genres, write_project
from servers import HOST, program

from thawline.serving.http.protocol import TRANSFER_TIMEOUT_SECONDS

pytestmark = pytest.mark.server

BODY = '{"users": ["x"], "k": 3}'
JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;

class Client {
    public static void main(String[] arguments) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(arguments[0])).header("Content-Type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofString(arguments[1])).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


@pytest.fixture
def project(home, thawline, tmp_path):
    path = write_project(tmp_path, two_genres(), models={"popularity": {}})
    thawline("run", path)
    return path


def test_clients_that_offer_an_h2c_upgrade_can_post_and_log_no_warning(project, tmp_path, capfd):
    (tmp_path / "Client.java").write_text(JAVA_CLIENT)
    with served(project) as client:
        url = str(client.base_url.join("/recommend"))
        curl_options = ["--silent", "--noproxy", "*", "--http2", "--header", "Content-Type: application/json"]
        for command in (
            [program("curl"), *curl_options, "--data", BODY, url],
            [program("javac").with_name("java"), tmp_path / "Client.java", url, BODY],
        ):
            response = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            assert len(response["results"]) == 3
    assert "upgrade" not in capfd.readouterr().err.lower()


def test_header_size_is_limited_and_an_idle_connection_outlasts_the_transfer_timeout(project):
    with served(project) as client, closing(http.client.HTTPConnection(HOST, client.base_url.port)) as idle:

        def post_on_idle_connection():
            idle.request("POST", "/recommend", BODY, {"Content-Type": "application/json"})
            with idle.getresponse() as response:
                return response.status, len(json.load(response)["results"])

        assert post_on_idle_connection() == (200, 3)
        assert client.get("/health", headers={"Cookie": "x" * 30_000}).status_code == 200
        status_line = b""
        with socket.create_connection((HOST, client.base_url.port), timeout=10) as oversized, suppress(ConnectionError):
            oversized.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nCookie: " + b"x" * 5_000_000 + b"\r\n\r\n")
            status_line = oversized.recv(12)
        assert status_line in (b"", b"HTTP/1.1 400")

        time.sleep(TRANSFER_TIMEOUT_SECONDS + 2)
        assert post_on_idle_connection() == (200, 3)  # http.client does not reconnect after the server has closed
