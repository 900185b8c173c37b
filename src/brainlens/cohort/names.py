"""What the names of files and folders say of a patient and a visit."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache

from brainlens.io.sequences import AGENT, TREATMENT, sequence_from_name

_WORD = re.compile(r"[-_. +]*([^\W_]+)")
_MASK = r"d?seg|segmentation|ma?sks?|labels?|roi|gt"
_TECHNIQUE = re.compile(
    rf"{_MASK}|ax|axial|tra|sag|sagittal|cor|coronal|[23]d|iso|\d+mm|[tf]?se|spc|space|fs|dark"
    r"|fluid|pre|post|gd|gado?|ce|km|contrast|b0|anat|perf|nifti|brain|stripped|images",
    re.IGNORECASE,
)
# These can as well be a patient's code.
_VISIT_OR_PATIENT = r"(?:tp|fu)[-_ ]?\d+|(?:19|20)\d\d-?(?:0[1-9]|1[0-2])-?[0-3]\d"
_VISIT = re.compile(
    r"[-_. ]*(?<![^\W_])(?<!sub-)"  # sub-TP01 is a patient.
    r"(ses-[^\W_]+|(?:ses|session|visit|timepoint|week|month|year|day|follow[-_ ]?up)[-_ ]?\d+"
    rf"|baseline|follow[-_ ]?up|(?:pre|post)[-_ ]?(?:{TREATMENT})|{_VISIT_OR_PATIENT}"
    r"|(?<=BraTS-...-\d{5}-)\d{3})(?![^\W_])",
    re.IGNORECASE,
)
_GROUP = re.compile(
    r"(?:site|cent(?:er|re)|hospital|scanner|group|arm|batch|cohort|study|trial|data(?:set)?)"
    r"[-_ ]?\d+|(?:[a-z]+[-_ ])?(?:19[89]|20[0-4])\d|\d(?:[._]\d)? ?t",
    re.IGNORECASE,
)
_PRE_OR_POST = re.compile(rf"(?<![^\W_])(pre|post)(?![^\W_]|[\W_]+{AGENT}(?![^\W_]))")
_FIRST_VISIT = re.compile(rf"baseline|bl|test|before|pre({TREATMENT})?")
_LATER_VISIT = re.compile(rf"followup|fu|retest|after|post({TREATMENT})?")


def words_of(name: str) -> list[str]:
    return _WORD.findall(name)


def names_a_mask(word: str) -> bool:
    return bool(re.fullmatch(_MASK, word, re.IGNORECASE))


@lru_cache(4096)
def without_technique(name: str) -> str:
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


def subject_and_visit(folders: Sequence[str], stem: str) -> tuple[list[str], list[str], list[str]]:
    """The names that make up the subject, those of the visit, and those that may be of either.

    The last stay in the subject, so that two patients are never taken for one.
    """
    subject, visits, unsure = list[str](), list[str](), list[str]()

    def take_visit(match: re.Match[str]) -> str:
        word, before = match[1], _trim(_VISIT.sub("", match.string[: match.start()]))
        open_to_doubt = word not in visits and re.fullmatch(_VISIT_OR_PATIENT, word, re.IGNORECASE)
        if word in unsure or (open_to_doubt and not _ends_with_patient([*subject, before])):
            unsure.append(word)
            return match[0]
        visits.append(word)
        return ""

    for folder in folders:
        if folder.lower() in ("pre", "post"):
            visits.append(folder)
        elif name := _trim(_VISIT.sub(take_visit, folder)):
            subject.append(name)
    name = _trim(_VISIT.sub(take_visit, without_technique(stem)))
    # Initials such as KM and FS can look like words for the sequence.
    initials = re.match(r"(?!AX)[A-Z]{2}(?![^\W_])", stem)
    if initials and not name and initials[0] not in subject and not _ends_with_patient(subject):
        unsure.append(name := initials[0])
    if name and [name] != subject[-1:]:
        subject.append(name)
    return subject, list(dict.fromkeys(visits)), unsure


def differ_by_pre_and_post(paths: Sequence[str]) -> bool:
    """Whether each is marked pre or post, with nothing to tell visits from contrast agent."""
    marks = [{*_PRE_OR_POST.findall(path.lower())} for path in paths]
    own = [found - set.intersection(*marks) for found in marks]
    return all(own) and set().union(*own) == {"pre", "post"}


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
        # Neither 31.01.2024 nor 1.5 sorts by its digits.
        if re.search(r"\d\D+\d|\d{6}", label) and not visit_day(re.sub(r"\D", "", label)[:8]):
            return None
        if numbered := re.fullmatch(r"([a-z]*)(\d+)([a-z]*)", plain):
            units.add((numbered[1], numbered[3]))
            ranks.append(float(numbered[2]))
        elif _FIRST_VISIT.fullmatch(plain):
            ranks.append(-1)
        elif _LATER_VISIT.fullmatch(plain):
            units.add((plain, "later"))
            ranks.append(0)
        else:
            return None
    if len(units) > 1 or len({*ranks}) < len(ranks):
        return None
    return sorted(range(len(labels)), key=ranks.__getitem__)


def _ends_with_patient(names: Sequence[str]) -> bool:
    """A name such as "controls" or "site1" stands for many."""
    last = next(filter(None, reversed(names)), "")
    return last.startswith("sub-") or bool(re.search(r"\d", last) and not _GROUP.fullmatch(last))


def _trim(name: str) -> str:
    return name.strip("-_. ")
