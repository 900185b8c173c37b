"""Telling a series' sequence from its name and tags."""

import re
from collections.abc import Mapping
from typing import Any

SEQUENCES = ("T1", "T1c", "T2", "FLAIR", "DWI", "ADC", "localizer")

_CONTRAST = r"ce|gd|gad\w*|post\w*|contrast|km|c"
# The first match wins, so each entry comes before those whose words it may contain.
_WORDS = (
    (None, r"seg|dseg|mask|labels?|phase|ph|eadc|exp|exponential|fa|colfa|t1map|t2map|t2star\w*"),
    ("localizer", r"locali[sz]er|\w*scout|survey|3plane|loc"),
    ("ADC", r"d?adc|apparent"),
    ("DWI", r"dwi|dti|tracew?|diff|diffusion|b1000"),
    ("T1c", r"t1w?(c|ce|gd|post)"),
    ("T1", r"(s|3d|s3d)?t1(w|n|w?3d)?|(me)?mprage|mp rage|f?spgr|bravo"),
    ("FLAIR", r"(t2|3d)?flair|t2f|dark ?fluid|tirm"),
    ("T2", r"(3d)?t2w?"),
)


def sequence_from_name(name: str) -> str | None:
    """Reads the spellings of BIDS, BraTS and the scanner makers, in any letter case."""
    words = " ".join(re.findall(r"[a-z0-9]+", name.lower().replace("t2*", "t2star")))
    # A subject or session called "t1" says nothing about the sequence.
    words = re.sub(r"\b(sub|ses) \w+|\b(pre|non|no|without) (contrast|gd|gad\w*)", "", words)
    for sequence, pattern in _WORDS:
        if re.search(rf"\b({pattern})\b", words):
            enhanced = sequence == "T1" and re.search(rf"\b({_CONTRAST})\b", words)
            return "T1c" if enhanced else sequence
    return None


def sequence_from_tags(tags: Mapping[str, Any]) -> str | None:
    """`tags` holds DICOM values by keyword."""
    kinds = set(tags.get("ImageType", []))
    if tags.get("Modality", "MR") != "MR":
        return None
    if "LOCALIZER" in kinds:
        return "localizer"
    if "ADC" in kinds:
        return "ADC"
    sequence = sequence_from_name(str(tags.get("SeriesDescription", tags.get("ProtocolName", ""))))
    inversion_ms, echo_ms = tags.get("InversionTime", 0), tags.get("EchoTime", 99)
    if sequence is None and 300 < inversion_ms < 1400 and echo_ms < 10:
        sequence = "T1"
    agent = str(tags.get("ContrastBolusAgent", "")).lower() not in ("", "no", "none")
    return "T1c" if sequence == "T1" and agent else sequence
