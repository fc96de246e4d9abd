"""Delivery to a real S3 server, through a proxy that records requests and can fail them."""

import http.client
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import polars as pl
import pytest
from servers import HOST, serve_http

from thawline.serving.delivery import deliver
from thawline.warehouse.origins.s3 import s3_client
from thawline.warehouse.servers import ServerError

BATCH = pl.LazyFrame({"user": ["ann"], "rank": [1], "item": ["a"], "created_at": ["today"]})


@pytest.fixture
def proxy(bucket, s3_server, monkeypatch):
    state = SimpleNamespace(head_status=None, header_names=set())

    class Handler(BaseHTTPRequestHandler):
        def forward_request(self):
            state.header_names |= {name.lower() for name in self.headers}
            if self.command == "HEAD" and state.head_status:
                return self.send_error(state.head_status)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection(HOST, s3_server.port)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                response = upstream.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

        do_HEAD = do_PUT = forward_request  # noqa: N815

    with serve_http(Handler) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield state


@pytest.mark.parametrize("status", [403, 500, 503])
def test_an_object_is_not_overwritten_when_its_head_request_fails(bucket, proxy, status):
    address, proxy.head_status = bucket.put("orders.csv", "another team's data"), status
    with pytest.raises(ServerError, match=str(status)):
        deliver({"": BATCH}, address, "lists")
    assert bucket.client.get_object(Bucket=bucket.name, Key="orders.csv")["Body"].read() == b"another team's data"


def test_optional_checksums_are_sent_only_to_aws(bucket, proxy, monkeypatch):
    deliver({"": BATCH}, bucket.address("lists.csv"), "lists")
    assert bucket.client.get_object(Bucket=bucket.name, Key="lists.csv")["Body"].read().startswith(b"user,rank")
    assert "x-amz-meta-thawline" in proxy.header_names
    assert [name for name in proxy.header_names if "checksum" in name or "trailer" in name] == []

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with s3_client("s3://unused") as client:  # sends no request
        assert client.meta.config.request_checksum_calculation == "when_supported"
