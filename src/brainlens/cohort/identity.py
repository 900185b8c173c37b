"""Which patient and visit a series belongs to. In doubt, series are kept apart."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import PurePosixPath

from brainlens.cohort.names import (
    differ_by_pre_and_post,
    names_a_mask,
    subject_and_visit,
    without_technique,
    words_of,
)
from brainlens.cohort.search import Found
from brainlens.io.sequences import sequence_from_name

_PLACEHOLDER = re.compile(
    r"[\W_0x]*|(anon[a-z]*+|de.?identified|redacted|removed|hidden|unknown|none|null|n/?a|no"
    r"|patient|subject|name|id|[\W_])+"
)
# A folder named for the second may hold the first.
_FILED_UNDER = {"T1c": "T1", "FLAIR": "T2", "ADC": "DWI", "b0": "DWI", "Tmax": "PWI"}


@dataclass(frozen=True)
class Identity:
    """Series with one `subject` are of one patient, and with one `visit` too, of one study."""

    subject: tuple[str, ...]
    visit: tuple[str, ...] = ()
    label: str = ""  # The visit's name.
    private: bool = False  # Whether `subject` may tell who the patient is.
    unsure: tuple[str, ...] = ()  # Words in `subject` that may name a visit or a sequence.
    given: bool = False  # Whether the user has named the subject.

    def with_subject(self, name: str) -> "Identity":
        """What was kept apart as other patients stays apart as visits."""
        label = self.label or "_".join(() if self.private else self.unsure)
        return Identity((name,), (*self.visit, *self.unsure), label, self.private, given=True)


def identify(found: Sequence[Found]) -> Iterator[tuple[Found, Identity]]:
    """Files that are no scans of a study, such as its mask or a screenshot, are left out."""
    secrets = {word for one in found for word in _identifying_words(one.patient)}
    scanned = {
        one.path if one.kind == "dicom" else one.path.parent
        for one in found
        if one.kind != "picture"
    }
    mixed = {folder for one in found for folder in _folders_for_another_sequence(one)}
    files = [_with_folder_sequence(x, mixed) for x in found if x.kind in ("volume", "picture")]
    studies = defaultdict(set)
    for one in files:
        if one.kind == "volume" and one.sequence:
            studies[one.path.parent].add(without_technique(one.stem))
    for one in files:
        rest, beside = without_technique(one.stem), studies[one.path.parent]
        if one.kind == "picture":
            if one.path.parent not in scanned and not _is_mask(one):
                yield replace(one, sequence=None), _of_file(one, secrets, mixed)
        elif one.sequence or rest in beside:
            yield one, _of_file(one, secrets, mixed)
        elif not _is_mask(one):
            # A further file of a study, as p1_swi is of p1, stays in view to be corrected.
            owners = [x for x in beside if not x or rest.startswith((f"{x}_", f"{x}-"))]
            stem = max(owners, key=len, default=one.stem)
            yield one, _of_file(replace(one, stem=stem), secrets, mixed)
    for one in found:
        if one.kind == "dicom":
            yield one, _of_dicom(one)
        elif one.kind == "unreadable":
            yield one, Identity(("unreadable", str(one.path)), private=True)


def signs_of_two_visits(study: Sequence[Found]) -> str | None:
    """Why files that their names have joined may not be one study. BIDS leaves no doubt."""
    scans = [x for x in study if x.kind == "volume" and x.sequence and not _is_bids(x)]
    days = [date.fromisoformat(one.date).toordinal() for one in scans if one.date]
    if days and max(days) - min(days) > 1:  # A study can last past midnight.
        return "Its scans are from different dates."
    if differ_by_pre_and_post([str(one.path) for one in scans]):
        return '"pre" and "post" in its names may mean two visits, or contrast agent.'
    return None


def _of_dicom(one: Found) -> Identity:
    number, name, born, *_ = one.patient
    visit = (one.date or "", one.visit[0])
    # An anonymizer may give everyone the same ID and name. Then only the study is known.
    known = not _PLACEHOLDER.fullmatch(number) or (
        not _PLACEHOLDER.fullmatch(name) and bool(born or re.search(r"\d", name))
    )
    label = f"ses-{one.date.replace('-', '')}" if one.date else "ses-undated"
    return Identity(("dicom", *one.patient, *(() if known else visit)), visit, label, private=True)


def _of_file(one: Found, secrets: set[str], mixed: set[PurePosixPath]) -> Identity:
    places = one.path.parents[-2::-1]
    folders = [place.name.removesuffix(".zip") for place in places]
    words = {word.casefold() for part in (*folders, one.title) for word in words_of(part)}
    private = not secrets.isdisjoint(words)
    if one.kind == "picture":
        return Identity((*folders, one.stem), (one.title,), private=private)
    telling = [
        name
        for name, place in zip(folders, places, strict=True)
        # Initials such as KM can look like a word for the sequence, and so can a visit.
        if without_technique(name) or place in mixed or re.fullmatch("[A-Z]{2}|(?i:pre|post)", name)
    ]
    subject, visits, unsure = subject_and_visit(telling, one.stem)
    label = "" if private else "_".join(visits)
    return Identity(tuple(subject), tuple(visits), label, private, tuple(dict.fromkeys(unsure)))


def _folders_for_another_sequence(one: Found) -> Iterator[PurePosixPath]:
    """A folder T1 that holds a FLAIR stands for a time or a patient."""
    if one.kind == "volume" and one.sequence not in (None, "localizer") and not _is_bids(one):
        for folder in one.path.parents:
            named = sequence_from_name(folder.name) or one.sequence
            if len({_FILED_UNDER.get(x or "", x) for x in (named, one.sequence)}) > 1:
                yield folder


def _with_folder_sequence(one: Found, mixed: set[PurePosixPath]) -> Found:
    """As in `FLAIR/patient1.nii` and `patient1/FLAIR/scan.nii`."""
    folder = one.path.parent
    if one.kind != "volume" or one.sequence or _is_mask(one) or _is_bids(one):
        return one
    if folder in mixed or without_technique(folder.name):
        return one
    return replace(one, sequence=sequence_from_name(folder.name))


def _is_bids(one: Found) -> bool:
    return one.stem.startswith("sub-")


def _is_mask(one: Found) -> bool:
    return any(map(names_a_mask, [*words_of(one.stem), one.path.parent.name]))


def _identifying_words(patient: tuple[str, ...]) -> Iterator[str]:
    """The longest word of the ID, the family name and the birth date."""
    for value in patient[:3]:
        word = max(words_of(value.split("^")[0]), key=len, default="")
        if len(word) > 2 and not _PLACEHOLDER.fullmatch(word) and word != "sub":
            yield word
