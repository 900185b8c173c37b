"""One visit to the web page, on a server of its own."""

import json
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

SERVERS = {
    "serve": ["-m", "brainlens", "serve", "--port", "0", "--no-browser"],
    "serve()": ["-c", "import brainlens; brainlens.serve(port=0, browser=False)"],
}


def visit(arguments: list[str], folder: Path) -> Callable[[], int]:
    def work() -> int:
        with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE) as server:
            try:
                said = server.stderr.readline().decode()
                if not (port := re.search(r"127\.0\.0\.1:(\d+)", said)):
                    raise RuntimeError(said)
                return _measure(int(port[1]), folder)
            finally:
                server.send_signal(signal.SIGINT)

    return work


def _measure(port: int, folder: Path) -> int:
    """How many cases got a report."""

    def ask(method: str, path: str, body: bytes | None = None) -> bytes:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{method} {path}: {response.read().decode()}")
            return response.read()

    upload = f"/uploads/{json.loads(ask('POST', '/uploads'))['key']}"
    for file in sorted(folder.rglob("*.nii.gz")):
        name = file.relative_to(folder.parent).as_posix()
        ask("PUT", f"{upload}/files?name={quote(name)}", file.read_bytes())
    ask("POST", f"{upload}/plan", b"{}")
    ask("POST", f"{upload}/run", b"{}")
    while (status := json.loads(ask("GET", upload)))["stage"] == "running":
        time.sleep(0.1)
    if status["error"]:
        raise RuntimeError(status["error"])
    ask("GET", f"{upload}/results.zip")
    return sum(case["has_report"] for case in status["cases"])
