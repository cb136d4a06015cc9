"""A fake W&B server on loopback: enough of the protocol for runs, resumes, files and artifacts."""

import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROJECT = {"id": "p", "name": "lit_rl", "entity": {"id": "e", "name": "me"}}


class FakeWandB(ThreadingHTTPServer):
    """Drops every connection while the file `down` exists in the working directory."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url, self.outage_file = f"http://127.0.0.1:{self.server_port}", Path("down").absolute()
        self.history = defaultdict(list)  # rows by run id
        self.exit_codes, self.committed_artifacts = [], set()
        self.run_files, self.artifact_files = {}, {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def write_stream(self, run_id, message):
        """Writes rows at the offset that the client specifies, overwriting existing ones."""
        if chunk := message.get("files", {}).get("wandb-history.jsonl"):
            rows = [json.loads(line) for line in chunk["content"]]
            self.history[run_id][chunk["offset"] : chunk["offset"] + len(rows)] = rows
        if message.get("complete"):
            self.exit_codes.append(message.get("exitcode", 0))

    def handle_query(self, operation, variables):
        match operation:
            case "UpsertBucket":
                bucket = {"id": "b", "name": variables.get("name"), "displayName": "run", "project": PROJECT}
                return {"upsertBucket": {"bucket": bucket}}
            case "RunResumeStatus":
                return {"model": PROJECT | {"bucket": self.get_resume_status(variables["name"])}}
            case "CreateRunFiles":
                files = [{"name": name, "uploadUrl": f"{self.url}/run/{name}"} for name in variables["files"]]
                return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                digest = variables["input"]["digest"]
                state = "COMMITTED" if digest in self.committed_artifacts else "PENDING"
                return {"createArtifact": {"artifact": {"id": digest, "state": state}}}
            case "CreateArtifactManifest":
                manifest = {"id": "m", "file": {"uploadUrl": f"{self.url}/artifact/manifest"}}
                return {"createArtifactManifest": {"artifactManifest": manifest}}
            case "CreateArtifactFiles":
                edges = [
                    {"node": {"uploadUrl": f"{self.url}/artifact/{file['name']}", "artifact": {"id": "a"}}}
                    for file in variables["input"]["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                self.committed_artifacts.add(variables["artifactID"])
        return {"viewer": {"id": "v", "entity": "me"}, "project": None}

    def get_resume_status(self, run_id):
        if not (rows := self.history.get(run_id)):
            return None
        return {
            "name": run_id,
            "historyLineCount": len(rows),
            "historyTail": json.dumps([json.dumps(rows[-1])]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "summaryMetrics": "{}",
            "config": "{}",
            "wandbConfig": '{"t": 1}',
        }


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.outage_file.exists():
            return
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        response = {}
        if self.command == "PUT":
            _, owner, name = self.path.split("/", 2)
            (self.server.run_files if owner == "run" else self.server.artifact_files)[name] = body
        elif self.path.endswith("/file_stream"):
            self.server.write_stream(self.path.split("/")[-2], json.loads(body))
        elif self.path == "/graphql":
            query = json.loads(body)
            response = {"data": self.server.handle_query(query.get("operationName"), query.get("variables"))}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_PUT = do_POST

    def log_message(self, *_):
        pass
