"""What every use of a server shares: its extra, its failures, and messages that hold no credentials."""

import importlib.util
import os
import re

from thawline.warehouse.errors import UserError, plain_if_disk_is_full

_SECRET_NAME = re.compile(r"(AWS_|MLFLOW_|PG|THAWLINE_).*(PASSWORD|TOKEN|ACCESS_KEY|ACCESS_KEY_ID)")
_SHORTEST_SECRET = 6  # masking a password such as `a` would garble the message, and spell the password out


class ServerError(OSError):
    """A server is down or refuses us. The command line prints it without a traceback, and exits 1."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UserError(
            f"{purpose} needs the extra '{extra}'. In Thawline's checkout, run `make install EXTRAS={extra}`, "
            f"or in an environment of your own, `pip install '.[{extra}]'`."
        )


def plain_if_outage(message: str) -> str | None:
    """For a full disk, or a server that went away in the middle of the work, once its client has given up."""
    signs = {
        "MLflow's server": r"API request to http\S+ failed with (timeout )?exception",
        "Dagster's database": "too many retries for DB connection",
    }
    lost = next((name for name, sign in signs.items() if re.search(sign, message)), None)
    if plain := plain_if_disk_is_full(message):
        return plain
    return lost and f"{lost} stopped answering. The champion is unharmed: run again when it is back."


def safe_line(error: object) -> str:
    """The first line of what a library or a server said, which may quote what it was sent."""
    text = re.sub(r"://[^/\s]*@", "://", str(error))
    secrets = [value.strip() for name, value in os.environ.items() if _SECRET_NAME.fullmatch(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return " ".join(text.strip().partition("\n")[0].split()).rstrip(".")
