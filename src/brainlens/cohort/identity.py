"""Which patient and visit a series belongs to. In doubt, series are kept apart."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from brainlens.cohort.search import Found
from brainlens.io.sequences import sequence_from_name

_WORD = re.compile(r"[-_. +]*([^\W_]+)")
_MASK = r"d?seg|segmentation|ma?sks?|labels?|roi|gt"
_TECHNIQUE = re.compile(
    rf"{_MASK}|ax|axial|tra|sag|sagittal|cor|coronal|[23]d|iso|\d+mm|[tf]?se|spc|space|fs|dark"
    r"|fluid|pre|post|gd|gado?|ce|km|contrast|b0|anat|perf|nifti|brain|stripped|images(tr|ts)?",
    re.IGNORECASE,
)
_DAY = r"(?:19|20)\d\d-?(?:0[1-9]|1[0-2])-?[0-3]\d"
_VISIT = re.compile(
    r"[-_. ]*(?<![^\W_])(?<!sub-)"  # sub-TP01 is a patient.
    r"(ses-[^\W_]+|(?:ses|session|visit|timepoint|tp|week|month|year|day|fu"
    rf"|follow[-_ ]?up)[-_ ]?\d+|baseline|follow[-_ ]?up|(?:pre|post)[-_]?op|{_DAY}"
    r"|(?<=BraTS-...-\d{5}-)\d{3})(?![^\W_])",
    re.IGNORECASE,
)
_FIRST_VISITS = {"baseline", "bl", "pre", "preop", "test", "before"}
_LATER_VISITS = {"followup", "fu", "post", "postop", "retest", "after"}
_PLACEHOLDER = re.compile(
    r"[\W_0x]*|(anon[a-z]*+|de.?identified|redacted|removed|hidden|unknown|none|null|n/?a|no"
    r"|patient|subject|name|id|[\W_])+"
)


@dataclass(frozen=True)
class Identity:
    """Series with one `subject` are of one patient, and with one `visit` too, of one study."""

    subject: tuple[str, ...]
    visit: tuple[str, ...] = ()
    label: str = ""  # The visit's name.
    private: bool = False  # Whether `subject` may tell who the patient is.
    given: bool = False  # Whether the user has named the subject.


def identify(found: Sequence[Found]) -> Iterator[tuple[Found, Identity]]:
    """Files that are no scans of a study, such as its mask or a screenshot, are left out."""
    secrets = {word for one in found for word in _identifying_words(one.patient)}
    scanned = {
        one.path if one.kind == "dicom" else one.path.parent
        for one in found
        if one.kind != "picture"
    }
    named = [
        (x, _of_file(x, secrets))
        for x in map(_with_folder_sequence, found)
        if x.kind in ("volume", "picture")
    ]
    studies = defaultdict(set)
    for one, _ in named:
        if one.kind == "volume" and one.sequence:
            studies[one.path.parent].add(_rest(one.stem))
    for one, identity in named:
        rest, beside = _rest(one.stem), studies[one.path.parent]
        if one.kind == "picture":
            if one.path.parent not in scanned and not _is_mask(one):
                yield replace(one, sequence=None), identity
        elif one.sequence or rest in beside:
            yield one, identity
        elif not _is_mask(one):
            # A further file of a study, as p1_swi is of p1, stays in view to be corrected.
            owners = [x for x in beside if not x or rest.startswith((f"{x}_", f"{x}-"))]
            stem = max(owners, key=len, default=one.stem)
            yield one, _of_file(replace(one, stem=stem), secrets)
    for one in found:
        if one.kind == "dicom":
            yield one, _of_dicom(one)
        elif one.kind == "unreadable":
            yield one, Identity(("unreadable", str(one.path)), private=True)


def visit_day(label: str) -> str | None:
    """In ISO 8601, if the visit is named after its date."""
    try:
        return date.fromisoformat(label.removeprefix("ses-")).isoformat()
    except ValueError:
        return None


def order_by_name(labels: Sequence[str]) -> list[int] | None:
    """The visits' indices from first to last, unless their names leave the order open."""
    ranks, units = [], set()
    for label in labels:
        plain = re.sub(r"^ses-|[\W_]", "", label.lower())
        if re.search(r"\d_\d{1,3}$", label):  # The ending only makes two equal names differ.
            return None
        if numbered := re.fullmatch(r"([a-z]*)(\d+)([a-z]*)", plain):
            units.add((numbered[1], numbered[3]))
            ranks.append(float(numbered[2]))
        elif plain in _FIRST_VISITS:
            ranks.append(-1)
        elif plain in _LATER_VISITS:
            units.add((plain, "later"))
            ranks.append(0)
        else:
            return None
    if len(units) > 1 or len({*ranks}) < len(ranks):
        return None
    return sorted(range(len(labels)), key=ranks.__getitem__)


def _of_dicom(one: Found) -> Identity:
    number, name, born, *_ = one.patient
    visit = (one.date or "", one.visit[0])
    # An anonymizer may give everyone the same ID and name. Then only the study is known.
    known = not _PLACEHOLDER.fullmatch(number) or (
        not _PLACEHOLDER.fullmatch(name) and bool(born or re.search(r"\d", name))
    )
    label = f"ses-{one.date.replace('-', '')}" if one.date else "ses-undated"
    return Identity(("dicom", *one.patient, *(() if known else visit)), visit, label, private=True)


def _of_file(one: Found, secrets: set[str]) -> Identity:
    folders = [part.removesuffix(".zip") for part in one.path.parent.parts]
    words = {word.casefold() for part in (*folders, one.title) for word in _WORD.findall(part)}
    private = not secrets.isdisjoint(words)
    if one.kind == "picture":
        return Identity((*folders, one.stem), (one.title,), private=private)
    # Initials such as KM and FS can look like words for the sequence.
    parts = [*(x for x in folders if _rest(x) or re.fullmatch("[A-Z]{2}", x)), _rest(one.stem)]
    visits = list(dict.fromkeys(visit for part in parts for visit in _VISIT.findall(part)))
    subject = tuple(dict.fromkeys(filter(None, (_trim(_VISIT.sub("", part)) for part in parts))))
    # Dated scans in a folder such as "controls" need not be of one patient.
    if visits and all(map(visit_day, visits)) and not re.search(r"\d", "".join(subject[-1:])):
        return Identity((*subject, *visits), private=private)
    return Identity(subject, tuple(visits), "" if private else "_".join(visits), private=private)


def _with_folder_sequence(one: Found) -> Found:
    """As in `FLAIR/patient1.nii` and `patient1/FLAIR/scan.nii`."""
    folder = one.path.parent.name
    if one.kind != "volume" or one.sequence or _rest(folder) or _is_mask(one) or "sub-" in one.stem:
        return one
    return replace(one, sequence=sequence_from_name(folder))


def _rest(name: str) -> str:
    """What a name says besides the sequence."""
    if name.startswith("sub-") and "_" in name:
        entities = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        if all("-" in part for part in name.split("_")[:-1]):
            return "_".join(entities)
    visits = [match.span(1) for match in _VISIT.finditer(name)]

    def kept(word: re.Match[str]) -> str:
        in_visit = any(start <= word.start(1) < end for start, end in visits)
        technical = _TECHNIQUE.fullmatch(word[1]) or sequence_from_name(word[1])
        return word[0] if in_visit or not technical else ""

    return _trim(_WORD.sub(kept, re.sub(r"(?i)(?<=t1)[-_ +]+c(?![^\W_])", "", name)))


def _trim(name: str) -> str:
    return name.strip("-_. ")


def _is_mask(one: Found) -> bool:
    words = [*_WORD.findall(one.stem), one.path.parent.name]
    return any(re.fullmatch(_MASK, word, re.IGNORECASE) for word in words)


def _identifying_words(patient: tuple[str, ...]) -> Iterator[str]:
    """The longest word of the ID, the family name and the birth date."""
    for value in patient[:3]:
        word = max(_WORD.findall(value.split("^")[0]), key=len, default="")
        if len(word) > 2 and not _PLACEHOLDER.fullmatch(word) and word != "sub":
            yield word
