"""Judging a study of several sequences. docs/glioma.md lists the limits."""

from collections.abc import Iterator, Mapping
from datetime import date
from functools import partial

from brainlens.io.scans import Scan
from brainlens.methods.multiseq.survey import Findings, Study, examine, survey
from brainlens.models.model import Model, shipped_model
from brainlens.results.quality import Concern
from brainlens.tasks.quality import field_of_view_concerns, signal_concerns
from brainlens.threads import thread_pool

_THICK_SLICE_MM, _THICKEST_SLICE_MM = 7.1, 12.1
_NEEDED = ("T1c", "FLAIR")
_LEAST_INFORMATION = 0.2
_MOST_DAYS_APART = 14


def judge_study(scans: Mapping[str, Scan], locator: Model) -> tuple[list[Concern], Study | None]:
    """The concerns, and the aligned sequences if a head was found in them."""
    if concerns := [*scan_concerns(scans)]:
        return concerns, None
    study = survey(locator, {name: scan.image for name, scan in scans.items()})
    found = study.series if study else {}
    with thread_pool(2) as pool:
        examined = pool.map(partial(examine, shipped_model("glioma")), found.values())
        findings = dict(zip(found, examined, strict=True))
    return [*study_concerns(scans, study, findings)], study


def scan_concerns(scans: Mapping[str, Scan]) -> Iterator[Concern]:
    """What shows before any network has run."""
    first_with: dict[str, str] = {}
    for name, scan in scans.items():
        found = [*field_of_view_concerns(scan)] or [*signal_concerns(scan)]
        yield from ((verdict, f"{name}: {reason}") for verdict, reason in found)
        if (other := first_with.setdefault(scan.sha256, name)) != name:
            yield "fail", f"The {other} and the {name} are the same image. Leave one of them out."


def study_concerns(
    scans: Mapping[str, Scan], study: Study | None, findings: Mapping[str, Findings]
) -> Iterator[Concern]:
    for name, scan in scans.items():
        if study is None or name not in findings:
            if study is None or name in _NEEDED:
                yield "fail", f"{name}: No brain was found in the scan."
            else:
                yield "check", f"{name}: No brain was found in the scan, so it is left out."
            continue
        # One fault trips several checks, so only the first refusal is given.
        refusals = _refusals(name, scan, findings[name], alone=name in _NEEDED)
        if refusal := next((reason for applies, reason in refusals if applies), None):
            yield "fail", f"{name}: {refusal}"
        doubts = _doubts(name, scan, findings, study)
        yield from (("check", f"{name}: {reason}") for applies, reason in doubts if applies)
    if findings and not findings.keys() & {"FLAIR", "T2"}:
        yield "check", "Without a FLAIR or a T2, tumor is often missed or outlined poorly."
    if findings.keys() >= {"T1", "T1c"}:
        plain, enhanced = contrast_odds(findings["T1"]), contrast_odds(findings["T1c"])
        if plain > 3 and enhanced < min(plain / 30, 1):
            yield "fail", "Judged from the images, the T1 and the T1c are the wrong way round."
    yield from _date_concerns(scans)


def _date_concerns(scans: Mapping[str, Scan]) -> Iterator[Concern]:
    """A tumor can grow, or be removed, between sequences from different days."""
    dated = sorted((date.fromisoformat(x.study_date), n) for n, x in scans.items() if x.study_date)
    if dated and (days := (dated[-1][0] - dated[0][0]).days) > 1:
        yield (
            "fail" if days > _MOST_DAYS_APART else "check",
            f"The {dated[-1][1]} is from {days} days after the {dated[0][1]}. "
            "Give each visit's sequences apart.",
        )


def contrast_odds(found: Findings) -> float:
    """How much more a scan looks like a T1 with contrast agent than like one without."""
    return found.likeness["T1c"] / found.likeness["T1"]


def _unlike(name: str, found: Findings) -> tuple[float, str]:
    """The likeliest other sequence. Contrast agent is judged apart, since it can be faint."""
    weights = dict(found.likeness)
    weights["T1"] += weights.pop("T1c")
    return max((p, other) for other, p in weights.items() if not name.startswith(other))


def _refusals(name: str, scan: Scan, found: Findings, *, alone: bool) -> list[tuple[bool, str]]:
    chance, other = _unlike(name, found)
    slice_mm = scan.image.grid.spacing_mm.max()
    return [
        (found.no_brain > 0.5 or found.spread < 0.03, "No brain was found in the scan."),
        (
            found.missing_share > (0.25 if alone else 0.5),
            "Part of the brain is missing from the scan.",
        ),
        (
            found.misoriented > 0.7,
            "No upright brain was found. If this is a head, an axis is flipped or swapped.",
        ),
        (chance > 0.96, f"Judged from the image, this is a {other}. Correct it, or leave it out."),
        (
            not 450 < found.size_ml < 2800,
            "The head is not of an adult's size. Check the voxel size in the header.",
        ),
        (found.shape_error_mm > 13, "The anatomy was not recognized as that of a brain."),
        (slice_mm > _THICKEST_SLICE_MM, f"Slices of {slice_mm:.1f} mm are too thick to measure."),
    ]


def _doubts(
    name: str, scan: Scan, findings: Mapping[str, Findings], study: Study
) -> list[tuple[bool, str]]:
    found, alignment = findings[name], study.series[name].alignment
    chance, other = _unlike(name, found)
    slice_mm = scan.image.grid.spacing_mm.max()
    return [
        (slice_mm > _THICK_SLICE_MM, f"Slices of {slice_mm:.1f} mm make the volumes rough."),
        (found.missing_share > 0.06, "The scan does not cover the whole brain."),
        (chance > 0.6, f"Judged from the image, this may be a {other}."),
        (
            name == "T1c" and contrast_odds(found) < 0.1,
            "It shows little sign of contrast agent. Without any, enhancing tumor is missed.",
        ),
        (
            name == "T1" and contrast_odds(found) > 10,
            "It seems to have contrast agent, so enhancing tumor may be taken for blood.",
        ),
        (
            found.shape_error_mm > 9 or found.misoriented + found.no_brain > 0.35,
            "The brain's shape or contrast is unlike the training scans.",
        ),
        (
            alignment is not None and alignment.information < _LEAST_INFORMATION,
            "It matches the other sequences poorly. It may be misaligned, or of another head.",
        ),
    ]
