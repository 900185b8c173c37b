"""What a cohort's own tables say of its subjects and sessions."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping
from importlib.resources.abc import Traversable

from brainlens.cohort.names import visit_day
from brainlens.errors import InputError
from brainlens.io.tables import read_table

_IDENTIFYING = re.compile(
    r"(patients?|pat|pt|subject|participant)?"
    r"((first|middle|last|full|given|family|maiden|fore|sur)?names?|initials|dob|mrn"
    r"|birth(date|day)?|dateofbirth|((medical)?record|hospital|nhs|accession)(number|num|no|id))"
    r"|patient(id|number)"
)

log = logging.getLogger(__name__)


def participant_facts(
    top: Traversable, spellings: Mapping[str, Collection[str]]
) -> dict[str, dict[str, object]]:
    """Each subject's row of `participants.tsv`, found by any id that only that subject has."""
    table = _read(top / "participants.tsv", "participant_id")
    rows = {_plain(key): row for key, row in table.items()}
    owners = Counter(x for ids in spellings.values() for x in {*map(_plain, ids)})
    facts = {}
    for subject, ids in spellings.items():
        matches = (rows[x] for x in map(_plain, ids) if x in rows and owners[x] == 1)
        facts[subject] = {
            name: _cell(value)
            for name, value in next(matches, {}).items()
            if name != "participant_id"
            and not _IDENTIFYING.fullmatch(re.sub(r"[\W_]", "", name.lower()))
        }
    if rows and not rows.keys() & owners.keys():
        log.warning("participants.tsv is left out, since it lists none of the subjects.")
    return facts


def session_dates(top: Traversable, subject: str) -> dict[str, str | None]:
    """From a BIDS `sessions.tsv`."""
    table = _read(top / subject / f"{subject}_sessions.tsv", "session_id")
    return {session: visit_day(row.get("acq_time", "")[:10]) for session, row in table.items()}


def _read(path: Traversable, key: str) -> dict[str, dict[str, str]]:
    try:
        return read_table(path, (key,), keep_case=True) if path.is_file() else {}
    except InputError:  # Its message can quote a row.
        needs = f"It must be UTF-8, with a column {key} that has another value in each row."
        log.warning("%s is left out. %s", path.name, needs)
        return {}


def _plain(subject: str) -> str:
    return subject.removeprefix("sub-")


def _cell(text: str) -> object:
    # As text, a negative number would be taken for a formula.
    is_negative = re.fullmatch(r"-\d*\.?\d+([eE][-+]?\d+)?", text)
    return None if text == "n/a" else float(text) if is_negative else text
