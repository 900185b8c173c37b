"""The plan: a cohort's series as studies of patients, each with a case folder and its tasks."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources.abc import Traversable
from itertools import chain, count
from pathlib import Path

from brainlens.cohort.files import digest, printable
from brainlens.cohort.identity import Identity, identify, signs_of_two_visits
from brainlens.cohort.names import order_by_name, visit_day
from brainlens.cohort.search import Found
from brainlens.cohort.tables import session_dates
from brainlens.cohort.tasks import COMPARED, inputs_by_task
from brainlens.io.corrections import Corrections, corrected_sequence
from brainlens.io.series import plain_name
from brainlens.results.ledger import Ledger

_RESERVED = ("derivatives", "index.html", "measurements.csv", "methods.txt")
_LONGEST_NAME = 80
_KEPT_APART = (
    "A date, initials or a code such as TP01 in a name may stand for a patient, so such scans "
    "are not joined. If they are of one patient, fill in the subject: see --write and --series."
)
_PRE_AND_POST = (
    "The folders pre and post are taken for visits. If they mean contrast agent, mark the T1c "
    "and give both one session: see --write and --series."
)

log = logging.getLogger(__name__)


@dataclass
class Case:
    """A study, or with `visits` the comparison of one patient's studies."""

    keys: list[str]
    name: str = ""
    subject: str = ""
    session: str = ""
    date: str | None = None
    private: bool = False  # Whether its files' names are kept out of the results.
    reading: str = ""  # How its names were read, where they allow another way.
    series: list[Found] = field(default_factory=list)
    tasks: dict[str, list[Found]] = field(default_factory=dict)  # All that it allows.
    visits: list["Case"] = field(default_factory=list)
    compared: str = ""
    problem: str | None = None  # Why nothing can be done with it.

    @property
    def doubts(self) -> list[str]:
        """Where there are two candidates. Two T1 series may yet be told apart by their contrast."""
        used = {one.id: one for series in self.tasks.values() for one in series}.values()
        originals = Counter(one.sequence for one in used if not one.derived)
        return [self.reading] * bool(self.reading) + [
            f"{count} series are marked {sequence}, and one is needed."
            + " If one has contrast agent, it may be told from the image."
            * (sequence == "T1" and count == 2)
            for sequence, count in originals.items()
            if count > 1 and sequence != "DWI"  # Its b-values can come as separate series.
        ]

    def title_of(self, series: Found) -> str:
        hidden = self.private and series.kind != "dicom"
        return f"file {self.series.index(series) + 1}" if hidden else series.title


def make_plan(
    root: Path,
    top: Traversable,
    out: Path,
    found: list[Found],
    earlier: Mapping[str, Ledger],
    rows: Corrections,
) -> list[Case]:
    """A study keeps the folder and the subject's name that an earlier run gave it."""
    if rows and not any(one.id in rows for one in found):
        log.warning("The list of series has none of this cohort's, so it changes nothing.")
    patients = _patients(found, rows)
    folders = _Folders(out, earlier)
    studies = [study for _, visits in patients for study in visits]
    for study in studies:
        study.reading = study.reading if len(studies) > 1 else ""
        folders.reclaim(study)
    # A folder with DICOM may itself be named after the patient.
    _name_subjects(patients, earlier, "scan" if any(x.patient for x in found) else plain_name(root))
    comparisons: list[Case] = []
    for _, visits in patients:
        _name_sessions(visits, top)
        comparisons += _comparisons(visits)
    for case in comparisons:
        folders.reclaim(case)
    for case in (*studies, *comparisons):
        ending = f"{case.compared}_change" if case.visits else case.session
        case.name = case.name or folders.fresh("_".join(filter(None, [case.subject, ending])))
    return sorted(studies, key=lambda study: study.name) + comparisons


def _patients(found: list[Found], rows: Corrections) -> list[tuple[Identity, list[Case]]]:
    groups: dict[object, dict[object, list[tuple[Found, Identity]]]] = defaultdict(dict)
    for one, identity in identify(found):
        if row := rows.get(one.id):
            sequence = corrected_sequence(row)
            one = replace(one, sequence=sequence, corrected=sequence != one.sequence)
            if "subject" in row:
                identity = identity.with_subject(row["subject"])
            if "session" in row:
                identity = replace(identity, visit=(row["session"],), label=row["session"])
        groups[identity.given, identity.subject].setdefault(identity.visit, []).append(
            (one, identity)
        )
    return [
        (next(iter(visits.values()))[0][1], [_study(members, rows) for members in visits.values()])
        for visits in groups.values()
    ]


def _study(members: list[tuple[Found, Identity]], rows: Corrections) -> Case:
    series, label = [one for one, _ in members], members[0][1].label
    study = Case(
        keys=sorted({key for one in series for key in one.keys}),
        session=label,
        date=next((one.date for one in series if one.date), visit_day(label)),
        private=any(identity.private for _, identity in members),
        reading=_KEPT_APART * bool(members[0][1].unsure),
        series=series,
        tasks=inputs_by_task(series),
        problem=series[0].error,
    )
    unsettled = [one for one in series if not rows.get(one.id, {}).keys() & {"subject", "session"}]
    if sign := signs_of_two_visits(unsettled):
        study.tasks = {}
        study.problem = f"{sign} Fill in each one's session: see --write and --series."
    if label.lower() == "post" and unsettled and {x.sequence for x in series} <= {"T1", "T1c"}:
        study.reading = study.reading or _PRE_AND_POST
    if not study.tasks and not study.problem:
        kinds = ", ".join(dict.fromkeys(one.sequence or "not recognized" for one in series))
        study.problem = f"No task suits its series ({kinds})."
    return study


def _name_subjects(
    patients: list[tuple[Identity, list[Case]]], earlier: Mapping[str, Ledger], root_name: str
) -> None:
    endings = Counter(
        x.subject[start:] for x, _ in patients if not x.private for start in range(len(x.subject))
    )
    names = {n: x.subject[0] for n, (x, _) in enumerate(patients) if x.given}
    given = {*names.values()}
    taken = {name.casefold() for name in given}
    for number, (_, visits) in enumerate(patients):
        before = (earlier[study.name].subject for study in visits if study.name)
        if name := names.get(number) or next((x for x in before if x.casefold() not in taken), ""):
            names[number] = name
            taken.add(name.casefold())
    # Another cohort's patient in the same results may have the same name.
    taken |= {ledger.subject.casefold() for ledger in earlier.values() if not ledger.replaced}
    for number, (identity, visits) in enumerate(patients):
        parts = identity.subject
        if identity.private:
            # It comes from the series' UIDs or a file's content, and says nothing of the patient.
            first = min((x for study in visits for x in study.series), key=lambda x: x.keys[-1])
            unreadable = first.kind == "unreadable"
            wanted = (
                f"unreadable-{digest(parts)[:8]}" if unreadable else f"sub-{first.keys[-1][:8]}"
            )
        else:
            shortest = (parts[n:] for n in reversed(range(len(parts))) if endings[parts[n:]] == 1)
            wanted = printable("_".join(next(shortest, parts)) or root_name)
        name = names.get(number) or _unique(wanted, taken)
        if not identity.given and wanted in given:
            log.warning("%s is kept apart from %s. To join them, fill in all rows.", name, wanted)
        for study in visits:
            study.subject = name


def _name_sessions(visits: list[Case], top: Traversable) -> None:
    """Also puts them in order of time, as far as that is known."""
    dates = session_dates(top, visits[0].subject) if len(visits) > 1 else {}
    for study in visits:
        study.date = study.date or dates.get(study.session)
    visits.sort(key=lambda study: (study.date or "", study.series[0].visit[1:], study.keys))
    taken: set[str] = set()
    for study in visits:
        study.session = study.session and _unique(study.session, taken)


def _comparisons(studies: list[Case]) -> Iterator[Case]:
    for task in COMPARED:
        visits = [study for study in studies if task in study.tasks]
        if len(visits) < 2:
            continue
        subject = visits[0].subject
        case = Case([digest(subject, task)], subject=subject, tasks={"compare": []}, compared=task)
        order: Sequence[int] | None = range(len(visits))
        moments = {(study.date, study.series[0].visit[1:]) for study in visits}
        if len(moments) < len(visits) or not all(study.date for study in visits):
            order = order_by_name([study.session for study in visits])
        if order is None:
            case.problem = (
                "Neither dates nor names give the order of the visits. "
                "Number the sessions: see --write and --series."
            )
        case.visits = [visits[index] for index in order or range(len(visits))]
        yield case


def _unique(wanted: str, taken: set[str]) -> str:
    names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


class _Folders:
    """Gives each case a folder of its own, and never one that holds another's results."""

    def __init__(self, out: Path, earlier: Mapping[str, Ledger]) -> None:
        self._unclaimed = {*earlier}
        self._by_key = defaultdict(list)
        for name, ledger in earlier.items():
            for key in ledger.keys:
                self._by_key[key].append(name)
        filled = (path.name for path in out.glob("*") if path.is_file() or any(path.glob("[!.]*")))
        self._taken = {name.casefold() for name in (*_RESERVED, *filled)}

    def reclaim(self, case: Case) -> None:
        votes = Counter(name for key in case.keys for name in self._by_key.get(key, ()))
        free = sorted(self._unclaimed.intersection(votes))
        case.name = max(free, key=votes.__getitem__, default="")
        self._unclaimed.discard(case.name)

    def fresh(self, wanted: str) -> str:
        plain = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", wanted)[:_LONGEST_NAME]
        return _unique(plain.strip(". ") or "scan", self._taken)


def series_rows(root: Path, cases: Iterable[Case]) -> list[dict[str, object]]:
    """A `series.csv` for the cohort. It is also the key to the pseudonyms."""
    return [
        {
            "case": case.name,
            "sequence": one.sequence,
            "subject": None,
            "session": None,
            "name": one.title,
            "description": one.description,
            "patient_id": one.patient_id,
            "path": str(root / one.path),
            "id": one.id,
        }
        for case in cases
        for one in case.series
    ]
