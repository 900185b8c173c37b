"""One visitor's files, from their arrival to their deletion."""

import shutil
import threading
import time
import zipfile
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal

from brainlens.cohort.run import Cohort, run
from brainlens.cohort.search import save_index
from brainlens.errors import BrainlensError, InputError
from brainlens.io.sequences import SEQUENCES
from brainlens.io.zips import MAX_ZIPPED_FILES, is_zip
from brainlens.results.table import Row

_IDLE_UPLOAD_S, _IDLE_RESULTS_S = 3600, 24 * 3600


class TooLargeError(InputError):
    """The upload has passed its limit."""


class Upload:
    def __init__(self, folder: Path, limit_bytes: int, jobs: int | None) -> None:
        self.stage: Literal["uploading", "running", "done", "failed"] = "uploading"
        self.results = folder / "results"
        self.key_file = folder / "who-is-who.csv"
        self._folder, self._scans = folder, folder / "scans"
        self._limit_bytes, self._jobs = limit_bytes, jobs
        self._bytes = self._files = 0
        self._status: dict[str, Any] = {"done": 0, "total": None, "cases": [], "error": None}
        self._discarded, self._used_at = False, time.monotonic()
        self._packing = threading.Lock()
        self._scans.mkdir(parents=True)

    def touch(self) -> None:
        self._used_at = time.monotonic()

    @property
    def expired(self) -> bool:
        limit_s = _IDLE_UPLOAD_S if self.stage == "uploading" else _IDLE_RESULTS_S
        return self.stage != "running" and time.monotonic() - self._used_at > limit_s

    async def receive(self, name: str, chunks: AsyncIterator[bytes]) -> None:
        """A file that does not arrive whole is not kept."""
        self._expect_files()
        path = below(self._scans, name)
        self._count(files=1)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            raise InputError("Two files have the same name. Drop the folders that hold them.")
        try:
            with path.open("xb") as file:
                async for chunk in chunks:
                    self._count(size=len(chunk))
                    file.write(chunk)
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def plan(self, sequences: Mapping[str, str], *, together: bool) -> dict[str, Any]:
        self._expect_files()
        cohort = self._run(sequences, together=together, dry_run=True)
        # Each correction asks for a new plan, which then need not read the headers again.
        save_index(self.results, cohort.dicom_index)
        studies = [case for case in cohort.cases if not case.visits]
        loose = len(studies) > 1 or any(x.problem and len(x.series) > 1 for x in studies)
        return {
            "sequences": SEQUENCES,
            "can_join": together or (loose and not any(x.private for x in studies)),
            "cases": [
                {
                    "name": case.name,
                    "tasks": list(case.tasks),
                    "problem": case.problem,
                    "doubts": case.doubts,
                    "visits": [visit.name for visit in case.visits],
                    "series": [
                        {
                            "id": one.id.removeprefix(str(self._scans.resolve())),
                            "name": case.title_of(one),
                            "description": one.description,
                            "sequence": one.sequence or "",
                            "derived": one.derived,
                        }
                        for one in case.series
                        if one.kind in ("dicom", "volume")
                    ],
                }
                for case in cohort.cases
            ],
        }

    def begin(self) -> None:
        self._expect_files()
        self.stage = "running"

    def measure(self, sequences: Mapping[str, str], **options: Any) -> None:
        """The scans are deleted, however it ends."""
        try:
            self._stop_if_discarded()
            cohort = self._run(sequences, progress=self._note, write=self.key_file, **options)
            self._status["has_key"] = len({x.subject for x in cohort.cases if x.private}) > 1
            self._status["cases"] = list(map(_described, cohort.rows))
        except BrainlensError as error:
            self._status["error"] = str(error)
        except OSError as error:
            self._status["error"] = f"The results cannot be written: {error.strerror}."
        except Exception as error:  # The page would otherwise wait for ever.
            self._status["error"] = f"An unforeseen {type(error).__name__} stopped the run."
        finally:
            shutil.rmtree(self._scans, ignore_errors=True)
            self.stage = "failed" if self._status["error"] else "done"
            if self._discarded:
                self.discard()

    def status(self) -> dict[str, Any]:
        return {"stage": self.stage} | self._status

    def archive(self) -> Path:
        if self.stage != "done":
            raise InputError("There are no results yet.")
        path = self._folder / "results.zip"
        with self._packing:
            if not path.exists():
                with zipfile.ZipFile(partial := path.with_suffix(".part"), "w") as archive:
                    for file in self._result_files():
                        archive.write(file, file.relative_to(self.results))
                partial.replace(path)
        return path

    def discard(self) -> None:
        """A run under way stops after its next case, and then deletes everything."""
        self._discarded = True
        if self.stage != "running":
            shutil.rmtree(self._folder, ignore_errors=True)

    def _result_files(self) -> Iterator[Path]:
        return (path for path in sorted(self.results.rglob("[!.]*")) if path.is_file())

    def _run(self, sequences: Mapping[str, str], *, together: bool, **options: Any) -> Cohort:
        # A dropped folder or zip is the cohort, so that its participants.tsv is found.
        inside = list(self._scans.iterdir())
        whole = len(inside) == 1 and (inside[0].is_dir() or is_zip(inside[0]))
        root = inside[0] if whole else self._scans
        start = str(self._scans.resolve())
        rows = {
            (key if key.startswith("dicom-") else start + key): {"sequence": sequence}
            | (
                {"subject": "study", "session": ""}
                if together and not key.startswith("dicom-")
                else {}
            )
            for key, sequence in sequences.items()
        }
        try:
            return run(root, self.results, series=rows, jobs=self._jobs, **options)
        except BrainlensError as error:
            raise InputError(str(error).replace(str(root), "The upload")) from error

    def _note(self, done: int, total: int, row: Row) -> None:
        self._stop_if_discarded()
        cases = [*self._status["cases"], _described(row)]
        self._status |= {"done": done, "total": total, "cases": cases}

    def _stop_if_discarded(self) -> None:
        if self._discarded:
            raise BrainlensError("The run was stopped.")

    def _expect_files(self) -> None:
        if self.stage != "uploading" or self._discarded:
            raise InputError("These scans have been measured and deleted. Start over.")

    def _count(self, size: int = 0, files: int = 0) -> None:
        self._bytes, self._files = self._bytes + size, self._files + files
        if self._bytes > self._limit_bytes or self._files > MAX_ZIPPED_FILES:
            self.discard()
            raise TooLargeError(limit_text(self._limit_bytes))


def limit_text(limit_bytes: int) -> str:
    return (
        f"An upload may hold {limit_bytes / 1e9:g} GB in {MAX_ZIPPED_FILES:,} files. "
        "For more, use `brainlens run`."
    )


def below(folder: Path, name: str) -> Path:
    """The path that a name from a browser stands for. It cannot lead out of `folder`."""
    as_windows = PureWindowsPath(name)
    if not as_windows.parts or as_windows.anchor or ".." in as_windows.parts or "\0" in name:
        raise InputError("That is no usable file name.")
    return folder.joinpath(*PurePosixPath(name).parts)


def _described(row: Row) -> dict[str, Any]:
    return {
        "name": row.case,
        "standing": row.standing,
        "reasons": row.reasons,
        "has_report": bool(row.records),
    }
