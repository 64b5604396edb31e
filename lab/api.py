"""The lab's own client for the API server, so that the collection is never checked by its own code."""

from __future__ import annotations

import base64
import http.client
import json
import ssl
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from lab import LabError


def client_context(kubeconfig: Path) -> ssl.SSLContext:
    document = yaml.safe_load(kubeconfig.read_text())
    authority = base64.b64decode(document["clusters"][0]["cluster"]["certificate-authority-data"])
    context = ssl.create_default_context(cadata=authority.decode())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    user = document["users"][0]["user"]
    if "client-key-data" in user:
        with tempfile.NamedTemporaryFile(dir="/run") as pair:
            pair.write(base64.b64decode(user["client-certificate-data"]) + base64.b64decode(user["client-key-data"]))
            pair.flush()
            context.load_cert_chain(pair.name)
    return context


class Api:
    def __init__(self, kubeconfig: Path, server: str) -> None:
        self.context, self.server = client_context(kubeconfig), server

    def send(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> tuple[int, str]:
        connection = http.client.HTTPSConnection(urlsplit(self.server).netloc, context=self.context, timeout=30)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            payload = None if body is None else json.dumps(body)
            connection.request(method, path, payload, {"Content-Type": kind} | (headers or {}))
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error)
        finally:
            connection.close()

    def call(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        status, text = self.send(method, path, body, headers)
        if not 200 <= status < 300:
            raise LabError(f"{method} {path}: {status} {text}")
        return json.loads(text)

    def get(self, path: str) -> Any:
        return self.call("GET", path)

    def answers(self, path: str) -> bool:
        return self.send("GET", path)[0] == 200
