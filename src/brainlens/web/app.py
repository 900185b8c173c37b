"""The page's routes, and who may use them."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from brainlens.errors import BrainlensError
from brainlens.web.uploads import TooLargeError, Upload, below, limit_text

_STATIC = Path(__file__).parent / "static"
_SWEEP_S = 60
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
# A report brings a stricter policy of its own.
_REPORT_POLICY = "frame-ancestors 'self'"


class Choices(BaseModel):
    sequences: dict[str, str] = {}
    together: bool = False
    force: bool = False
    dicom_seg: bool = False


def make_app(folder: Path, port: int, limit_bytes: int, jobs: int | None = None) -> FastAPI:
    """Uploads and results lie in `folder`, each under a name that cannot be guessed."""
    uploads: dict[str, Upload] = {}
    queue = ThreadPoolExecutor(1)  # One run at a time, since each takes all the allotted cores.

    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            for key in [key for key, upload in uploads.items() if upload.expired]:
                uploads.pop(key).discard()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(sweep())
        yield
        sweeping.cancel()
        for upload in uploads.values():
            upload.discard()
        queue.shutdown()

    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    _guard(app, port)

    async def find(key: str) -> Upload:  # A plain one would cost each file a thread.
        if key not in uploads:
            raise HTTPException(404, "These scans and their results have been deleted.")
        uploads[key].touch()
        return uploads[key]

    found = Annotated[Upload, Depends(find)]

    @app.post("/uploads")
    def create(size: int = 0) -> dict[str, str]:
        if size > limit_bytes:
            raise TooLargeError(limit_text(limit_bytes))
        key = secrets.token_hex(16)
        uploads[key] = Upload(folder / key, limit_bytes, jobs)
        return {"key": key}

    @app.put("/uploads/{key}/files")
    async def receive(upload: found, name: str, request: Request) -> None:
        await upload.receive(name, request.stream())

    @app.post("/uploads/{key}/plan")
    def plan(upload: found, choices: Choices) -> dict[str, Any]:
        return upload.plan(choices.sequences, together=choices.together)

    @app.post("/uploads/{key}/run")
    async def measure(upload: found, choices: Choices) -> None:
        upload.begin()
        queue.submit(upload.measure, **choices.model_dump())

    @app.get("/uploads/{key}")
    def status(upload: found) -> dict[str, Any]:
        return upload.status()

    @app.get("/uploads/{key}/results.zip")
    def download(upload: found) -> FileResponse:
        return FileResponse(upload.archive(), filename="brainlens-results.zip")

    @app.get("/uploads/{key}/who-is-who.csv")
    def who_is_who(upload: found) -> FileResponse:
        return _file(upload.key_file)

    @app.get("/uploads/{key}/results/{name:path}")
    def result(upload: found, name: str) -> FileResponse:
        return _file(below(upload.results, name))

    @app.delete("/uploads/{key}")
    def delete(upload: found, key: str) -> None:
        uploads.pop(key, upload).discard()

    @app.get("/report.css")
    def style() -> Response:
        sheet = files("brainlens.results") / "templates" / "report.css"
        return Response(sheet.read_bytes(), media_type="text/css")

    app.mount("/", StaticFiles(directory=_STATIC, html=True))
    return app


def _file(path: Path) -> FileResponse:
    if not path.is_file():
        raise HTTPException(404, "There is no such file.")
    return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})


def _guard(app: FastAPI, port: int) -> None:
    """Another site's page can send requests here, also under a host name that it controls."""
    hosts = {name + f":{port}" * (port != 80) for name in ("127.0.0.1", "localhost")}

    @app.middleware("http")
    async def only_ours(
        request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        host = request.headers.get("host")
        origin = request.headers.get("origin", f"http://{host}")
        site = request.headers.get("sec-fetch-site", "none")
        foreign = site not in ("none", "same-origin") and request.url.path != "/"
        if host not in hosts or origin != f"http://{host}" or foreign:
            return JSONResponse({"detail": "Only brainlens' own page may ask this."}, 403)
        response = await answer(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Content-Security-Policy", _PAGE_POLICY)
        return response

    @app.exception_handler(BrainlensError)
    def refuse(_: Request, error: BrainlensError) -> Response:
        return JSONResponse(
            {"detail": str(error)}, 413 if isinstance(error, TooLargeError) else 400
        )

    @app.exception_handler(OSError)
    def give_up(_: Request, error: OSError) -> Response:
        return JSONResponse({"detail": f"A file cannot be stored: {error.strerror}."}, 400)

    @app.exception_handler(ClientDisconnect)
    def let_go(_: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)
