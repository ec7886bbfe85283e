"""A stand-in for the Hugging Face hub on loopback: its listing, its redirect to signed storage, and ranges."""

import hashlib
import json
import re
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import gguf
import numpy as np

COMMIT = "c" * 40


@dataclass
class ServedHub:
    url: str = ""
    requests: list = field(default_factory=list)  # each one's path and Authorization
    sent_bytes: int = 0  # of files
    downloaded: list = field(default_factory=list)  # the files that were asked for whole
    refused: set = field(default_factory=set)  # the repositories and files that are answered with 403
    knows_ranges: bool = True


@contextmanager
def serving_hub(repositories):
    """`repositories` gives each one's folder. Reach it with MODEL_ENDPOINT set to the `url`."""
    hub = ServedHub()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def answer(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in {"Content_Length": len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body if self.command == "GET" else b"")

        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            found = re.fullmatch(r"(?:/api/models|(/storage))?/([^/]+/[^/]+)(?:/resolve/\w+/(.+))?", path)
            if not found or found[2] not in repositories:
                return self.answer(404, X_Error_Code="RepoNotFound")
            hub.requests.append((path, self.headers["Authorization"]))
            is_storage, repo, name = found.groups()
            folder = repositories[repo]
            if repo in hub.refused:
                return self.answer(403)
            if not name:
                files = (file for file in folder.rglob("*") if file.is_file())
                siblings = [{"rfilename": str(file.relative_to(folder)), "size": file.stat().st_size} for file in files]
                return self.answer(200, json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings}).encode())
            if is_storage:
                return self.answer(403) if name in hub.refused else self.send_file(folder / name, name)
            return self.answer(
                302,
                Location=f"{storage_url}/storage{self.path}?signature=sesame",
                X_Repo_Commit=COMMIT,
                X_Linked_Etag=hashlib.sha256(path.encode()).hexdigest(),
                X_Linked_Size=(folder / name).stat().st_size,
            )

        do_HEAD = do_GET

        def send_file(self, file, name):
            wanted = hub.knows_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
            start, last = map(int, wanted.groups()) if wanted else (0, file.stat().st_size - 1)
            with file.open("rb") as stream:
                stream.seek(start)
                body = stream.read(last + 1 - start)
            hub.sent_bytes += len(body) * (self.command == "GET")
            if wanted:
                return self.answer(206, body, Content_Range=f"bytes {start}-{last}/{file.stat().st_size}")
            hub.downloaded += [name] * (self.command == "GET")
            return self.answer(200, body, ETag=hashlib.sha256(name.encode()).hexdigest())

    with ExitStack() as stack:
        servers = [stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) for _ in range(2)]
        hub.url, storage_url = (f"http://127.0.0.1:{server.server_port}" for server in servers)
        for server in servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        yield hub


def write_model(path, layer_mib, shards=1, context=32768):
    """A dense model of four layers, whose weights are a hole in the file and take no room."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=4 // shards if shards > 1 else 0)
    keys = {"block_count": 4, "context_length": context, "embedding_length": 4096, "feed_forward_length": 4096}
    for key, value in (keys | {"attention.head_count": 32, "attention.head_count_kv": 32}).items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_token_list([f"token {number}" for number in range(100)])
    for layer in range(4):
        writer.add_tensor_info(f"blk.{layer}.attn_output.weight", (layer_mib, 2**18), np.float32, layer_mib * 2**20)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for stream in writer.fout:
        stream.truncate(-(-stream.tell() // 32) * 32 + layer_mib * 2**20 * 4 // shards)
    writer.close()
