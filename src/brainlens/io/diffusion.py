"""Loading a diffusion study: its DWI and ADC as the scanner wrote them, or derived."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.spatialimages import SpatialImage

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.b_values import b_values_of, stated_b_values
from brainlens.io.scans import (
    Scan,
    ScanSource,
    candidates,
    check_named_patients,
    check_one_patient,
    choose_series,
    scan_of,
)
from brainlens.io.sequences import is_exponential_adc
from brainlens.io.series import (
    Selection,
    Series,
    StudySource,
    file_series,
    open_series,
    plain_name,
)
from brainlens.io.studies import shared_name, study_sources
from brainlens.io.volumes import from_nibabel, only_volume

_UNWEIGHTED_B, _USUAL_B = 100, 1000
# Scanners give each direction of one shell a slightly different b.
_SHELL_WIDTH = 0.08


@dataclass(frozen=True)
class DiffusionStudy:
    """`scans` has the DWI first, then the ADC or else the b0 to derive it from, then the rest."""

    scans: dict[str, Scan]
    b_value: float | None
    low_b_value: float  # Of the b0.
    notes: list[str]


@dataclass(frozen=True)
class _Source:
    scan: Callable[[Image], Scan]
    volumes: list[Image]
    series: Series | None = None

    @property
    def name(self) -> str:
        return self.scan(self.volumes[0]).name

    def only(self) -> Scan:
        return self.scan(only_volume(self.volumes, self.name))

    def shells(self) -> dict[float, list[Image]]:
        """The volumes by b-value. Empty where that is unknown."""
        values = b_values_of(self.series, self.volumes) if self.series else None
        shells: list[list[tuple[float, Image]]] = []
        for b, volume in sorted(zip(values or [], self.volumes, strict=False), key=lambda x: x[0]):
            if not shells or b > max(shells[-1][0][0] * (1 + _SHELL_WIDTH), _UNWEIGHTED_B):
                shells.append([])
            shells[-1].append((b, volume))
        return {round(float(np.mean([b for b, _ in x]))): [v for _, v in x] for x in shells}


def load_diffusion(
    folder: StudySource | None,
    named: Mapping[str, ScanSource | None],
    optional: Collection[str],
    corrections: Path | None,
    b_value: float | None,
) -> DiffusionStudy:
    """Files that are `named` override the folder, in which the `optional` are looked for too."""
    given = {sequence: source for sequence, source in named.items() if source is not None}
    path, given = study_sources(folder, given, named)
    notes: list[str] = []
    sources = {x: _in_memory(y) for x, y in given.items() if isinstance(y, Image | SpatialImage)}
    with ExitStack() as opened:
        for name, file in given.items():
            if not isinstance(file, Image | SpatialImage):
                found = opened.enter_context(open_series(Path(file), corrections))
                sources[name] = _read(_named(found, name, Path(file)), Path(file))
        if path:
            taken = {source.series.id for source in sources.values() if source.series}
            found = opened.enter_context(open_series(path, corrections))
            rest = [series for series in found if series.id not in taken]
            chosen = _choose(rest, given.keys(), optional, path, notes)
            sources |= {name: _read(series, path) for name, series in chosen.items()}
        study = _assembled(sources, b_value, notes, path)
    check_named_patients(study.scans)
    firsts = [study.scans[name] for name in list(study.scans)[:2] if name in given]
    case = plain_name(path) if path else shared_name(firsts, list(given.values()))
    return replace(study, scans={name: replace(x, case=case) for name, x in study.scans.items()})


def _in_memory(image: Image | SpatialImage) -> _Source:
    filename = None if isinstance(image, Image) else image.get_filename()
    case = plain_name(Path(filename)) if filename else "scan"
    volumes = [image] if isinstance(image, Image) else from_nibabel(image, case)
    series = file_series(Path(filename), Path(case)) if filename else None
    return _Source(partial(Scan, case, name=case), volumes, series)


def _read(series: Series, path: Path | Selection) -> _Source:
    if series.is_picture:
        raise InputError(f"{series.name} is a single picture, and stroke needs 3-D scans.")
    return _Source(partial(scan_of, series, path), series.read(), series)


def _named(found: list[Series], sequence: str, path: Path) -> Series:
    """A lone series is taken whatever it is called, unless it says that it is exponential."""
    series = found[0] if len(found) == 1 else choose_series(_with_b0(found), sequence, path)
    own_name = series.description or plain_name(Path(series.name))
    if sequence in ("DWI", "ADC") and series.sequence is None and is_exponential_adc(own_name):
        raise InputError(f"{series.name} is an exponential ADC, and not the {sequence} itself.")
    return series


def _with_b0(found: list[Series]) -> list[Series]:
    """Where b0 and b1000 are series of their own, they often have one name."""
    weighted = [series for series in found if series.sequence == "DWI"]
    unweighted = {
        series.id
        for series in weighted * (len(weighted) > 1)
        if max(stated_b_values(series), default=_USUAL_B) <= _UNWEIGHTED_B
    }
    return [replace(x, sequence="b0") if x.id in unweighted else x for x in found]


def _choose(
    found: list[Series],
    given: Collection[str],
    optional: Collection[str],
    path: Path | Selection,
    notes: list[str],
) -> dict[str, Series]:
    found, chosen = _with_b0(found), {}
    if len(found) == 1 and found[0].sequence is None and stated_b_values(found[0]):
        found = [replace(found[0], sequence="DWI")]
    needed = ["DWI"]
    if not {"ADC", "b0"} & {*given}:
        needed += [name for name in ("ADC", "b0") if candidates(found, name)][:1]
    for name in (name for name in (*needed, *optional) if name not in given):
        count = len(candidates(found, name))
        if name in needed or count == 1:
            chosen[name] = choose_series(found, name, path)
        elif count:
            notes.append(
                f"The study has {count} {name} series, so none was used. Name the one to use."
            )
    check_one_patient(chosen.values(), path)
    return chosen


def _assembled(
    sources: dict[str, _Source],
    b_value: float | None,
    notes: list[str],
    path: Path | Selection | None,
) -> DiffusionStudy:
    if "DWI" not in sources:
        raise InputError("stroke needs a DWI. Give a folder that has one, or name it with --dwi.")
    source = sources.pop("DWI")
    shells, shown, count = source.shells(), source.name, len(source.volumes)
    low_b, unweighted = next(iter(shells.items()), (0, []))
    if low_b > _UNWEIGHTED_B:
        low_b, unweighted = 0, []
    weighted = [b for b in shells if b > _UNWEIGHTED_B]
    if shells and not weighted:
        raise InputError(f"{shown} has no diffusion weighting: its b is {low_b}.")
    if weighted:
        chosen_b = min(weighted, key=lambda b: abs(b - (b_value or _USUAL_B)))
        scans = {"DWI": source.scan(_geometric_mean(shells[chosen_b]))}
        if count > 1:
            notes.append(
                f"The DWI is from {len(shells[chosen_b])} of {count} volumes, at b = {chosen_b}."
            )
            b_value = chosen_b
        b_value = b_value or chosen_b
    elif count > 1:
        raise InputError(
            f"{shown} has {count} volumes on its fourth axis, "
            "and no b-values. Put its .bval file beside it, or give the trace alone."
        )
    else:
        scans = {"DWI": source.only()}

    b0 = sources.pop("b0", None)
    if "ADC" in sources:
        scans["ADC"] = sources.pop("ADC").only()
    elif unweighted:
        scans["b0"] = source.scan(_geometric_mean(unweighted))
    elif b0:
        low_b, unweighted = next(iter(b0.shells().items()), (0, b0.volumes))
        if b_value is None:
            raise InputError(
                "The DWI does not tell its b-value, which the ADC needs. Give --b-value."
            )
        if low_b > _UNWEIGHTED_B:
            raise InputError(f"{b0.name} is no b0: its b is {low_b}.")
        scans["b0"] = b0.scan(_geometric_mean(unweighted))
    else:
        raise InputError(
            f"stroke needs an ADC, or a b0 to derive it from, and {path or 'the command'} has "
            "neither. An exponential ADC will not do. Name the file with --adc or --b0."
        )
    for name, other in sources.items():
        if len(other.volumes) > 1 and other.series and other.series.sequence == name and path:
            notes.append(f"The {name} has several volumes on its fourth axis, and was left out.")
        else:
            scans[name] = other.only()
    return DiffusionStudy(scans, b_value, low_b, notes)


def _geometric_mean(volumes: list[Image]) -> Image:
    """Over even directions this is the trace, in which no tract stands out."""
    if len(volumes) == 1:
        return volumes[0]
    if not all(volume.grid.matches(volumes[0].grid) for volume in volumes):
        raise InputError("The volumes of the diffusion series do not lie on one grid.")
    # A lone zero from rounding must not blank a voxel.
    floor = 0.02 * magnitudes(volumes[0].data).mean() + 1e-30
    logs = sum(np.log(np.maximum(magnitudes(volume.data), floor)) for volume in volumes)
    mean = np.exp(logs / len(volumes))
    return volumes[0].with_data(mean * (mean > 1.01 * floor))


def magnitudes(data: np.ndarray) -> np.ndarray:
    """A map with a unit keeps its zero, so only what cannot be a value is taken out."""
    data = np.nan_to_num(data.astype(np.float32), nan=0, posinf=0, neginf=0)
    return np.maximum(-data if data.max() <= 0 else data, 0)
