import os
import uuid
from dataclasses import dataclass

import boto3
import pytest
import servers
from servers import HOST


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """None of the developer's credentials or endpoints, and no look at a cloud's metadata address."""
    inherited = [name for name in os.environ if name.startswith(("AWS_", "PG", "MLFLOW_TRACKING_"))]
    for name in inherited:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{servers.free_ports(1)[0]}")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("no_proxy", HOST)


@pytest.fixture(scope="module")
def postgres_server(s3_server):
    """SeaweedFS holds writes back for its first 15 seconds, so it starts first."""
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("s3")) as server:
        yield server


@dataclass
class Database:
    connection: object
    address: str

    def store(self, name, frame, **types):
        columns = ", ".join(f'"{column}" {types.get(column, "text")}' for column in frame.columns)
        self.connection.execute(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({columns})")
        with self.connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in frame.iter_rows():
                copy.write_row(row)
        return {"path": self.address, "query": f"SELECT * FROM {name};"}


@pytest.fixture
def database(postgres_server, monkeypatch):
    name = f"shop_{uuid.uuid4().hex}"
    with servers.connect(postgres_server, "postgres") as connection:
        connection.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("PGPASSWORD", servers.POSTGRES_PASSWORD)
    with servers.connect(postgres_server, name) as connection:
        yield Database(connection, f"postgresql://team@{HOST}:{postgres_server.port}/{name}")


@dataclass
class Bucket:
    client: object
    name: str

    def put(self, key, text):
        self.client.put_object(Bucket=self.name, Key=key, Body=text)
        return self.address(key)

    def address(self, key):
        return f"s3://{self.name}/{key}"


@pytest.fixture
def bucket(s3_server, own_environment, monkeypatch):
    s3_server.wait_until(lambda: servers.answers(f"{s3_server.url}/healthz"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.S3_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.S3_SECRET)
    bucket = Bucket(boto3.Session().client("s3"), f"shop-{uuid.uuid4().hex}")
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket
