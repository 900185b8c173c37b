"""Judging a diffusion study. docs/stroke.md lists the limits."""

from collections.abc import Iterator

from brainlens.io.diffusion import DiffusionStudy
from brainlens.io.scans import Scan
from brainlens.methods.infarct.screen import Findings
from brainlens.methods.infarct.survey import Study
from brainlens.models.card import Card
from brainlens.results.quality import Concern
from brainlens.tasks.quality import field_of_view_concerns
from brainlens.tasks.stroke_match import tissue_correlation
from brainlens.tasks.study_quality import scan_concerns

_THICK_SLICE_MM, _THICKEST_SLICE_MM = 7.1, 12.1
# Of normal tissue, in 1e-6 mm²/s.
_USUAL_ADC, _POSSIBLE_ADC = (600, 1050), (350, 1600)
_TIGHT_CORRELATION, _PAIRED_CORRELATION, _UNRELATED_CORRELATION = -0.45, -0.2, -0.07
_ALIKE_IN_TISSUE = 0.15
_SURE, _DOUBTED, _LIKELY, _UNLIKELY = 0.97, 0.9, 0.7, 0.2
# The ordinary sequence that each can be told from only by fine points.
_LOOK_ALIKES = {"DWI": "FLAIR", "ADC": "T2"}


def pair_concerns(pair: dict[str, Scan]) -> Iterator[Concern]:
    """What shows before any network has run.

    Outside the head an ADC is noise, so it is judged later, by how it matches the DWI's brain.
    """
    yield from scan_concerns({name: scan for name, scan in pair.items() if name != "ADC"})
    if adc := pair.get("ADC"):
        yield from ((verdict, f"ADC: {reason}") for verdict, reason in field_of_view_concerns(adc))
        if adc.sha256 == pair["DWI"].sha256:
            yield "fail", "The DWI and the ADC are the same image."


def diffusion_concerns(
    loaded: DiffusionStudy, study: Study, found: Findings, card: Card
) -> Iterator[Concern]:
    """One fault trips several checks, so only the first refusal is given."""
    if refusal := next(
        (reason for applies, reason in _refusals(loaded, study, found) if applies), None
    ):
        yield "fail", refusal
    yield from (
        ("check", reason) for applies, reason in _doubts(loaded, study, found, card) if applies
    )


def _likeliest_other(name: str, found: Findings) -> tuple[float, str]:
    kinds = found.dwi if name == "DWI" else found.adc
    return max(
        (kinds[other], other) for other in ("T1", "T2", "FLAIR", "DWI", "ADC") if other != name
    )


def _wrong_sequences(
    loaded: DiffusionStudy, study: Study, found: Findings
) -> Iterator[tuple[bool, str]]:
    """A stroke can make a DWI look like a FLAIR, so a second sign is needed to refuse it."""
    dwi, second = (scan.image.canonical().grid for scan in list(loaded.scans.values())[:2])
    paired = dwi.matches(second) and found.correlation < _PAIRED_CORRELATION
    own = {"DWI": found.dwi["DWI"], "ADC": found.adc["ADC"]}
    neither = max(own.values()) < 0.35 and found.correlation > _TIGHT_CORRELATION
    for name in filter(own.__contains__, loaded.scans):
        chance, other = _likeliest_other(name, found)
        misnamed = loaded.scans[name].sequence not in (None, name)
        plain = other != _LOOK_ALIKES[name] and own[name] < 1 - _SURE
        seconded = misnamed or not paired or neither
        suspect = chance > 0.5 and own[name] < _UNLIKELY
        yield (
            suspect and (plain or seconded or tissue_correlation(study) > _ALIKE_IN_TISSUE),
            f"Judged from the image, the {name} is {'an' if other == 'ADC' else 'a'} {other}. "
            f"Give the {name} of the diffusion scan.",
        )


def _refusals(loaded: DiffusionStudy, study: Study, found: Findings) -> list[tuple[bool, str]]:
    slice_mm, derived = loaded.scans["DWI"].image.grid.spacing_mm.max(), "b0" in loaded.scans
    bright_fluid = found.dwi["ADC"] + found.dwi["T2"] > 0.5
    return [
        (
            bright_fluid and found.adc["DWI"] + found.adc["FLAIR"] > 0.5 and not derived,
            "Judged from the images, the DWI and the ADC are the wrong way round.",
        ),
        (found.missing_share > 0.25, "Part of the brain is missing from the scan."),
        (found.dwi["no brain"] > _LIKELY or found.spread < 0.03, "No brain was found in the DWI."),
        (
            found.correlation > 0.25 and not bright_fluid and not derived,
            "The ADC is bright where the DWI is, so it is no ADC. "
            "It may be an exponential ADC, or another sequence.",
        ),
        (
            found.covered_share < 0.2 or found.adc["no brain"] > _LIKELY,
            "The ADC shows no brain where the DWI has one.",
        ),
        *_wrong_sequences(loaded, study, found),
        (
            found.dwi["misoriented"] > _LIKELY and study.found.shape_error_mm > 6.5,
            "No upright brain was found. If this is a head, an axis is flipped or swapped.",
        ),
        (
            not 450 < found.size_ml < 2800,
            "The head is not of an adult's size. Check the voxel size in the header.",
        ),
        (study.found.shape_error_mm > 13, "The anatomy was not recognized as that of a brain."),
        (
            not _POSSIBLE_ADC[0] < study.normal_adc < _POSSIBLE_ADC[1],
            "The b0 and the DWI give no ADC of a brain. "
            "They may be swapped or scaled differently, or the b-value is wrong."
            if derived
            else "The ADC's values are not those of a brain in mm²/s, 1e-3 mm²/s or 1e-6 mm²/s.",
        ),
        (
            found.covered_share < 0.7 or found.correlation > _UNRELATED_CORRELATION,
            "The ADC does not match the DWI. They may be from different scans.",
        ),
        (slice_mm > _THICKEST_SLICE_MM, f"Slices of {slice_mm:.1f} mm are too thick to measure."),
    ]


def _doubts(
    loaded: DiffusionStudy, study: Study, found: Findings, card: Card
) -> list[tuple[bool, str]]:
    slice_mm, b = loaded.scans["DWI"].image.grid.spacing_mm.max(), loaded.b_value
    least, most = card.settings["b_least"], card.settings["b_most"]
    others = {name: _likeliest_other(name, found) for name in _LOOK_ALIKES}
    return [
        (
            b is not None and not least - 25 <= b <= most + 25,
            f"The b-value, {b or 0:g}, is outside the model's trained range, {least} to {most}.",
        ),
        (slice_mm > _THICK_SLICE_MM, f"Slices of {slice_mm:.1f} mm make the volumes rough."),
        (found.missing_share > 0.08, "The scan does not cover the whole brain."),
        *(
            (
                chance > _DOUBTED,
                f"Judged from the image, the {name} may be another sequence: {other}.",
            )
            for name, (chance, other) in others.items()
        ),
        (
            found.dwi["FLAIR"] > 0.5 and tissue_correlation(study) > 0,
            "The DWI may be a FLAIR: it looks like one, and the ADC does not share its noise.",
        ),
        (
            found.correlation > _PAIRED_CORRELATION,
            "The ADC matches the DWI poorly. It may be misaligned, or from another scan.",
        ),
        (
            not _USUAL_ADC[0] < study.normal_adc < _USUAL_ADC[1],
            f"Normal tissue has an ADC of {study.normal_adc:.0f}e-6 mm²/s, which is unusual, "
            "so the core's fixed threshold may mislead.",
        ),
        (
            study.found.shape_error_mm > 9
            or found.dwi["misoriented"] + found.dwi["no brain"] > 0.5,
            "The brain's shape or contrast is unlike the training scans.",
        ),
    ]
