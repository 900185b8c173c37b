"""Telling a series' sequence from its name and tags."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

SEQUENCES = ("T1", "T1c", "T2", "FLAIR", "DWI", "ADC", "b0", "Tmax", "PWI", "localizer")

AGENT = r"(?:contrast|gd|gado?|gadolinium|km|cm|ce)"
TREATMENT = "op|surgery|treatment|therapy|tx|rt"
_CONTRAST = rf"{AGENT}|post(?! ({TREATMENT}))|post{AGENT}"
_NO_CONTRAST = rf"(pre|non|no|without|w o|wo|ohne|sans|sin|senza) {AGENT}|ce (none|no|pre)"
_EXPONENTIAL = r"d?eadc|^e adc|exp(onential)?(adc)?|adcexp"
_NO_PLAIN_IMAGE = (
    rf"\b(seg|dseg|mask|msk|labels?|phase|ph$|{_EXPONENTIAL}|fa$|colfa|b0 ?map|field ?map"
    r"|t[12] ?(maps?|images)|t2star\w*|inv ?[12])\b"
)
# The first match wins, so each entry comes before those whose words it may contain.
_WORDS = (
    (None, _NO_PLAIN_IMAGE),
    ("localizer", r"locali[sz]er|\w*scout|survey|3plane|loc"),
    ("ADC", r"d?adc|apparent"),
    ("DWI", r"[ds]?b ?(8\d\d|9\d\d|[12]\d00)t?"),
    ("b0", r"s?b ?0"),
    ("DWI", r"(iso)?dwi|dti|tracew?|diff|diffusion"),
    ("Tmax", r"t ?max"),
    ("PWI", r"pwi|dsc"),
    ("T1c", r"t1w?( ?c|ce|gd|post)"),
    ("T1", r"(s|s?3d|sag|ax|cor|uni)?t1(w|n|w?3d)?|(me)?mp ?2?rage\d?|(ir)?f?spgr|bravo|3d tfe"),
    ("FLAIR", r"(t2|3d)?flair|t2f|dark ?fluid|tirm"),
    ("T2", r"(3d|sag|ax|cor)?t2w?"),
)


@lru_cache(4096)
def sequence_from_name(name: str) -> str | None:
    """Reads the spellings of BIDS, BraTS and the scanner makers, in any letter case."""
    words = _words(name)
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
    name = str(tags.get("SeriesDescription", tags.get("ProtocolName", "")))
    if kinds & {"EADC", "EXP", "FA"} or is_exponential_adc(name):
        return None
    if "ADC" in kinds:
        return "ADC"
    sequence = sequence_from_name(name) or ("DWI" if "TRACEW" in kinds else None)
    inversion_ms, echo_ms = tags.get("InversionTime", 0), tags.get("EchoTime", 99)
    timed_as_t1 = 300 < inversion_ms < 1400 and echo_ms < 10
    if sequence is None and timed_as_t1 and not re.search(_NO_PLAIN_IMAGE, _words(name)):
        sequence = "T1"
    agent = str(tags.get("ContrastBolusAgent", "")).lower() not in ("", "no", "none")
    return "T1c" if sequence == "T1" and agent else sequence


def is_exponential_adc(name: str) -> bool:
    return bool(re.search(rf"\b({_EXPONENTIAL})\b", _words(name)))


def b_value_in_name(name: str) -> float | None:
    """As in `dwi_b1000`, or in Siemens' sequence name `*ep_b1000t`. None unless there is one."""
    found = re.findall(r"\b[ds]?b ?(0|[1-9]\d{1,3})t?\b", _words(name))
    return float(found[0]) if len(found) == 1 else None


def _words(name: str) -> str:
    """Lower-case words, less those that only seem to name a sequence or a contrast agent."""
    name = re.sub(r"\+ ?c\b|\bc ?\+", " contrast ", name.lower().replace("t2*", "t2star"))
    words = " ".join(re.findall(r"[a-z0-9]+", re.sub(r"\bc-$|\s-c\b", "", name)))
    return re.sub(rf"\b((sub|ses) \w+|{_NO_CONTRAST})\b", "", words)
