"""MinIO on loopback, and a proxy before it that can play Cloud Storage, a token service or a faulty store."""

import contextlib
import http.client
import http.server
import os
import shutil
import subprocess
import threading
from pathlib import Path

from cluster import free_addresses, wait_until

KEY, SECRET = "runnel-tests", "a/secret+that:must-not-show"


def minio_program():
    prefix = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "runnel/minio")
    if not (program := shutil.which("minio", path=f"{os.environ['PATH']}:{prefix}/bin")):
        subprocess.run(
            ["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", "minio-server"], check=True
        )
    return program or prefix / "bin/minio"


class Minio(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.address, console = free_addresses(2)
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
        process = subprocess.Popen(
            [
                minio_program(),
                "server",
                "--address",
                self.address,
                "--console-address",
                console,
                folder / "data",
            ],
            env={"HOME": folder, **{f"MINIO_{name}": value for name, value in settings.items()}},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.enter_context(process)
        self.callback(process.kill)
        wait_until(lambda: self.curl("PUT", "bucket", check=False) == b"")

    def curl(self, method, path, body=b"", check=True):
        command = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            f"{KEY}:{SECRET}",
        ]
        command += [
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "-X",
            method,
            f"http://{self.address}/{path}",
        ]
        command += ["--data-binary", "@-"] * (method == "PUT")
        done = subprocess.run(command, input=body, capture_output=True, check=check)
        return None if done.returncode else done.stdout


class Proxy(http.server.ThreadingHTTPServer):
    """`intercept` sees each request first. It may change its headers, or give (status, body) or DROP."""

    DROP = object()
    daemon_threads = True

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), Relay)
        self.store, self.intercept, self.seen = store, lambda _: None, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection(self.server.store)) as connection:
            connection.request(self.command, self.path, self.body or None, dict(self.headers))
            reply = connection.getresponse()
            return reply.status, reply.read(), dict(reply.getheaders())

    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers.get("Range")))
        answer = self.server.intercept(self) or self.forward()
        if answer is Proxy.DROP:
            self.close_connection = True
            return
        status, body, headers = (*answer, {})[:3]
        headers = {name: value for name, value in headers.items() if name.lower() != "transfer-encoding"}
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
