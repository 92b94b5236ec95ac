"""A loopback server that serves folders as the model hub does, and can fail as mirrors do."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40
HANG, CUT = "hang", "cut"


class HubServer(ThreadingHTTPServer):
    """`faults[method, file]` lists the statuses that come before the usual answer; a listing's file is "".

    As a mirror, it lists nothing, and its 404 does not say what is missing.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.models, self.faults, self.requests = {}, {}, []
        self.is_mirror, self.closing = False, threading.Event()

    def files(self, model):
        folder = Path(self.models[model])
        return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}

    def handle_error(self, *_):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, parts = self.server, unquote(urlsplit(self.path).path).strip("/").split("/")
        is_api = parts[0] == "api"
        model, name = ("/".join(parts[2:4]), "") if is_api else ("/".join(parts[:2]), "/".join(parts[4:]))
        server.requests.append((self.command, model, name))
        fault = (server.faults.get((self.command, name)) or [None]).pop(0)
        if fault == HANG:
            return server.closing.wait(30)
        if isinstance(fault, int):
            return self.answer(fault)
        if server.is_mirror and (is_api or model not in server.models or name not in server.files(model)):
            return self.answer(404)
        if model not in server.models:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        files = server.files(model)
        if is_api and "tree" in parts:
            entries = [{"type": "file", "path": own, "size": 1, "oid": "0" * 40} for own in files]
            return self.answer(200, body=json.dumps(entries).encode())
        if is_api:
            return self.answer(200, body=json.dumps({"id": model, "sha": COMMIT}).encode())
        if name not in files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        body = files[name].read_bytes()
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        return self.answer(200, headers, body, is_cut=fault == CUT)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers=None, body=b"", is_cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *_):
        pass
