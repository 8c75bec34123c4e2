"""As much of the Hugging Face Hub as `push` and a download need, on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_secretsecret"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.repos = f"http://127.0.0.1:{self.server_port}", {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def create(self, name, private):
        self.repos[name] = {"private": private, "commits": [{}], "tags": {}}

    def files(self, name, revision="main"):
        repo = self.repos[name]
        return repo["commits"][int(revision, 16) if len(revision) == 40 else repo["tags"].get(revision, -1)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def route(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization'] or 'me'}/{asked['name']}"
            if fresh := name not in hub.repos:
                hub.create(name, asked.get("private") or asked.get("visibility") == "private")
            return self.reply({"url": f"{hub.url}/datasets/{name}"}, 200 if fresh else 409)
        name, verb, revision, file = re.fullmatch(
            r"(?:/api)?/datasets/([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path
        ).groups()
        if name not in hub.repos:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        repo, files = hub.repos[name], hub.files(name, revision or "main")
        sha = f"{repo['commits'].index(files):040x}"
        match verb, self.command:
            case "" | "revision", _:
                siblings = [{"rfilename": each} for each in files]
                self.reply({"id": name, "sha": sha, "private": repo["private"], "siblings": siblings})
            case "tree", _:
                self.reply(
                    [
                        {"type": "file", "path": each, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                        for each, content in files.items()
                    ]
                )
            case "resolve", _ if file in files:
                self.reply(files[file], ETag=hashlib.sha1(files[file]).hexdigest(), X_Repo_Commit=sha)
            case "preupload", _:
                modes = [
                    {"path": each["path"], "uploadMode": "regular", "shouldIgnore": False}
                    for each in json.loads(body)["files"]
                ]
                self.reply({"files": modes})
            case "commit", _:
                repo["commits"].append(files := dict(files))
                for line in map(json.loads, body.splitlines()):
                    if line["key"] == "file":
                        files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                    elif line["key"] == "deletedFile":
                        del files[line["value"]["path"]]
                self.reply({"commitUrl": f"{hub.url}/datasets/{name}/commit/{sha}", "commitOid": sha})
            case "tag", "POST":
                tag = json.loads(body)["tag"]
                self.reply({}, 409 if tag in repo["tags"] else 200)
                repo["tags"].setdefault(tag, len(repo["commits"]) - 1)
            case "tag", "DELETE":
                known = repo["tags"].pop(revision, None) is not None
                self.reply({}, 200 if known else 404, X_Error_Code="RevisionNotFound")
            case _:
                self.reply({}, 404, X_Error_Code="EntryNotFound")

    do_GET = do_HEAD = do_POST = do_DELETE = route
