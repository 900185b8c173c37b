"""Finding a cohort's series from names and headers alone. No voxel is read."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from brainlens.cohort.files import Files, Listing, digest, listings, printable, without_name
from brainlens.errors import InputError
from brainlens.io.atomic import write_files
from brainlens.io.dicom import DicomSeries, find_dicom, sort_dicom
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import (
    CHANNEL_FILE,
    FILE_SUFFIXES,
    Series,
    dicom_series,
    file_series,
    plain_name,
    read_sidecar,
)
from brainlens.io.zips import is_zip

_INDEX_FILE = ".dicom-index.json"
_COMPANIONS = (".json", ".bval", ".bvec", ".img", ".raw", ".raw.gz", ".zraw")
_NO_DICOM = (*FILE_SUFFIXES, *_COMPANIONS, ".csv", ".tsv", ".txt", ".md", ".html", ".pdf", ".zip")
_SAMPLE_BYTES = 2**16
# For each listing's digest, which files make up each series, and how many are damaged.
Index = dict[str, dict[str, Any]]
_Facts = Callable[[str], dict[str, Any]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    """A series, or with `error` a folder or zip that cannot be read."""

    id: str
    kind: Literal["dicom", "volume", "picture", "unreadable"]
    path: PurePosixPath  # Below the cohort's folder. It can name the patient.
    title: str = ""
    stem: str = ""  # What a file's name says of its study.
    description: str = ""
    sequence: str | None = None
    derived: bool = False
    corrected: bool = False
    lone_slice: bool = False
    date: str | None = None
    scanner: dict[str, Any] = field(default_factory=dict)
    files: tuple[Files, ...] = ()
    stamp: str = ""  # Changes when a file does.
    keys: tuple[str, ...] = ()  # Digests by which a later run knows it, changed or moved.
    patient: tuple[str, ...] = field(default=(), repr=False)
    patient_id: str = field(default="", repr=False)
    visit: tuple[str, ...] = ()
    error: str | None = None


def find_series(
    root: Path,
    top: Traversable,
    out: Path,
    spread: Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]],
) -> tuple[list[Found], Index]:
    """`spread` maps a function over many cores. The index spares the next run most headers."""
    listed = list(listings(root, out))
    unknown = [
        Files(x.place, tuple(name for name in x.files if not name.lower().endswith(_NO_DICOM)))
        for x in listed
    ]
    keys = [
        digest(str(x.place), x.stamp(files.names)) for x, files in zip(listed, unknown, strict=True)
    ]
    earlier = read_sidecar(out / _INDEX_FILE)
    index = {key: earlier[key] for key in keys if key in earlier}
    new = {key: x for key, x in zip(keys, unknown, strict=True) if x.names and key not in index}
    index |= dict(zip(new, spread(index_dicom, list(new.values())), strict=True))

    # BIDS lets one sidecar at the top speak for all files with its suffix.
    shared_facts = cache(lambda suffix: read_sidecar(top / f"{suffix}.json"))
    found: dict[object, Found] = {}
    for listing, files, key in zip(listed, unknown, keys, strict=True):
        for one in _in_listing(listing, files, index.get(key, {}), root, shared_facts):
            # The files of one series can lie in several folders.
            if other := found.get((one.id, one.patient)):
                stamp, parts = digest(other.stamp, one.stamp), other.files + one.files
                one = replace(other, files=parts, stamp=stamp, lone_slice=False)
            found[one.id, one.patient] = one
    if damaged := sum(entry.get("damaged", 0) for entry in index.values()):
        log.warning("Damaged DICOM files are left out: %d.", damaged)
    return list(found.values()), {key: x for key, x in index.items() if "error" not in x}


def save_index(out: Path, index: Index) -> None:
    write_files({out / _INDEX_FILE: json.dumps(index, separators=(",", ":"))})


def index_dicom(files: Files) -> dict[str, Any]:
    """It holds only numbers, so that it can be saved with the results."""
    try:
        with files.fetched() as (_, paths):
            series, damaged = sort_dicom(paths)
    except (InputError, OSError) as error:
        return {"error": without_name(error, files.place)}
    numbers = {path: number for number, path in enumerate(paths)}
    return {"series": [[numbers[path] for path in x.files] for x in series], "damaged": damaged}


def _in_listing(
    listing: Listing, unknown: Files, indexed: Mapping[str, Any], root: Path, shared: _Facts
) -> list[Found]:
    where = PurePosixPath(listing.place.relative_to(root).as_posix())
    cause = listing.error or indexed.get("error")
    found: list[Found] = []
    try:
        if not listing.error:
            found += _files(listing, where, shared)
        groups = [tuple(unknown.names[n] for n in group) for group in indexed.get("series", ())]
        found += _dicom(listing, groups, where) if groups else ()
        if indexed.get("damaged") and not groups:
            cause = "Its DICOM files are empty, cut short or damaged."
        if any(name.lower().endswith(".zip") for name in listing.files) and is_zip(listing.place):
            cause = "The zip holds further zips. Unpack the outer one."
    except (InputError, OSError) as error:
        cause = without_name(error, listing.place)
    except Exception as error:  # Whatever is wrong with one folder, the others go on.
        cause = f"An unforeseen {type(error).__name__} stopped the reading of its headers."
    if cause:
        place = str(listing.place)
        found.append(Found(place, "unreadable", where, keys=(digest(place),), error=cause))
    return found


def _dicom(
    listing: Listing, groups: list[tuple[str, ...]], where: PurePosixPath
) -> Iterator[Found]:
    with Files(listing.place, tuple(names[0] for names in groups)).fetched() as (_, paths):
        names_of = dict(zip(paths, groups, strict=True))
        sources: list[DicomSeries] = find_dicom(paths)
    for source in sources:
        series, tags = dicom_series(source, ""), source.tags
        names = names_of[next(iter(source.files))]
        many = tags.get("NumberOfFrames", 1) > 1 or "MOSAIC" in tags.get("ImageType", [])
        yield Found(
            id=series.id,
            kind="dicom",
            path=where / PurePosixPath(names[0]).parent,
            title=series.name.strip(),
            description=series.description,
            sequence=series.sequence,
            derived=series.derived,
            lone_slice=len(names) == 1 and not many,
            date=series.study_date,
            scanner=_scanner(tags),
            files=(Files(listing.place, names),),
            stamp=listing.stamp(names),
            keys=(digest(series.id),),
            patient=source.patient,
            patient_id=str(tags.get("PatientID", "")),
            visit=tuple(str(tags.get(x, "")) for x in ("StudyInstanceUID", "StudyTime")),
        )


def _files(listing: Listing, where: PurePosixPath, shared: _Facts) -> Iterator[Found]:
    names = [
        name
        for name in listing.files
        if name.lower().endswith(FILE_SUFFIXES) and not name.lower().endswith(".img")
    ]
    if not names:
        return
    sidecars = tuple(name for name in listing.files if name.endswith(".json"))
    with Files(listing.place, sidecars).fetched() as (folder, _):
        for name in names:
            series = file_series(folder / name, listing.place / name)
            stem, facts = plain_name(folder / name), series.facts
            start = name.removesuffix(PurePosixPath(name).name) + stem
            own = (name, *(start + end for end in _COMPANIONS if start + end in listing.files))
            content = _sample(folder / name) if folder == listing.place else listing.files[name]
            inherited = shared(stem.rpartition("_")[2]) if "sub-" in stem else {}
            yield Found(
                id=series.id,
                kind="picture" if series.is_picture else "volume",
                path=where / name,
                title=printable(PurePosixPath(name).name),
                stem=_study_stem(stem, series, facts),
                sequence=series.sequence,
                date=series.study_date,
                scanner=_scanner(inherited | facts),
                files=(Files(listing.place, own),),
                stamp=digest(listing.stamp(own), content),
                keys=(digest(series.id), digest(str(where / name), content)),
            )


def _study_stem(stem: str, series: Series, facts: Mapping[str, Any]) -> str:
    """Less nnU-Net's channel, or the protocol and series number that dcm2niix puts in a name."""
    if (match := CHANNEL_FILE.fullmatch(stem)) and series.sequence and not sequence_from_name(stem):
        return match["case"]
    for tag in ("SeriesDescription", "ProtocolName"):
        words = str(facts.get(tag, "")).replace(" ", "_")
        if words and words in stem and not stem.startswith("sub-"):
            return stem.removesuffix(f"_{facts.get('SeriesNumber')}").replace(words, "")
    return stem


def _sample(path: Path) -> str:
    """A digest of the file's size and middle, which tells scans apart without reading them."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(size // 2)
            return digest(size, file.read(_SAMPLE_BYTES).hex())
    except OSError:  # Its task will name the cause.
        return ""


def _scanner(facts: Mapping[str, Any]) -> dict[str, Any]:
    model = facts.get("ManufacturerModelName") or facts.get("ManufacturersModelName") or ""
    try:
        tesla = round(float(facts.get("MagneticFieldStrength", "")), 2)
    except (TypeError, ValueError):
        tesla = None
    name = f"{facts.get('Manufacturer', '')} {model}".strip()
    return {"scanner": name or None, "field_strength_t": tesla}
