"""What is done and what is left to do, kept in each case's ledger."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from brainlens import __version__
from brainlens.cohort.files import digest
from brainlens.cohort.plan import Case
from brainlens.cohort.tasks import COMPARED, model_for
from brainlens.cohort.work import Job
from brainlens.models.model import Model
from brainlens.results.folders import read_record
from brainlens.results.ledger import Entry, Ledger, outputs_digest
from brainlens.results.sections import drop_section

WAITING = "It has not been measured yet. Run again."
_UNSEEN = "Its results did not arrive. Do all workers see the same folders?"


@dataclass(frozen=True)
class Settings:
    tasks: list[str]
    models: dict[str, Model]  # Those in place of the shipped ones.
    force: bool = False
    dicom_seg: bool = False

    def model_digest(self, task: str) -> str:
        model = model_for(task, self.models)
        # The rest of the card only describes the model.
        used = {"channels", "labels", "method", "settings", "spacing_mm", "stages"}
        return digest(model.sha256, model.card.model_dump_json(include=used))


class State:
    """Only the process that leads a run writes ledgers, so workers need no locks."""

    def __init__(
        self, root: Path, out: Path, earlier: Mapping[str, Ledger], settings: Settings
    ) -> None:
        self._source, self._out, self._settings = digest(str(root)), out, settings
        self._saved = dict(earlier)
        self.ledgers = {name: ledger.model_copy(deep=True) for name, ledger in earlier.items()}

    def review(self, case: Case, participant: dict[str, object]) -> list[str]:
        """The tasks to run. Results that no longer follow from the case's inputs cease to count."""
        before = self.ledgers.get(case.name)
        entries = dict(before.tasks) if before else {}
        todo = []
        for task in dict.fromkeys([*entries, *case.tasks]):
            allowed = task in case.tasks and not case.problem
            entry, inputs = entries.get(task, Entry()), self._inputs(case, task) if allowed else ""
            valid = allowed and entry.inputs == inputs
            if allowed and self.asks_for(case, task):
                settings = self._settings_digest(case, task)
                outputs = entry.outputs and outputs_digest(self._out / case.name, task)
                if not (
                    valid and entry.settings == settings and outputs and outputs == entry.outputs
                ):
                    entries[task] = Entry(inputs=inputs, settings=settings, error=WAITING)
                    todo.append(task)
            elif task in entries and not valid:
                entries[task] = Entry()
        scanners = (one.scanner for one in case.series if one.scanner.get("scanner"))
        self.ledgers[case.name] = Ledger(
            keys=case.keys,
            source=self._source,
            subject=case.subject,
            facts={"session": case.session or None, "study_date": case.date}
            | next(scanners, {"scanner": None, "field_strength_t": None}),
            participant=participant,
            is_comparison=bool(case.visits),
            problem=case.problem,
            tasks=entries,
        )
        return todo

    def asks_for(self, case: Case, task: str) -> bool:
        """A comparison is asked for only of a task that runs now, or has run."""
        names = self._settings.tasks
        if not case.visits or case.compared in names:
            return task in names
        return task in names and any(self._outputs(x, case.compared) for x in case.visits)

    def retire_others(self, cases: list[Case]) -> None:
        """Earlier cases whose series or patient now belong to cases of this plan."""
        names, keys = {x.name for x in cases}, {key for case in cases for key in case.keys}
        keys |= {digest(case.subject, task) for case in cases for task in COMPARED}
        for name, ledger in self.ledgers.items():
            # A broken study that the user has taken away leaves no results to list.
            empty = ledger.source == self._source and not any(
                x.outputs for x in ledger.tasks.values()
            )
            if name not in names and (empty or not keys.isdisjoint(ledger.keys)):
                ledger.replaced = True
                self.save(name)

    def job(self, case: Case, tasks: list[str]) -> Job | None:
        """None for a comparison that lacks visits, which is then recorded as an error."""
        settings = self._settings
        job = Job(self._out / case.name, {}, {}, settings.force, settings.dicom_seg)
        studied, usable = case, self._usable(case)
        series = {task: case.tasks[task] for task in tasks}
        if case.visits:
            if len(usable) < 2:
                self.record(case, {"compare": "Fewer than two of the visits could be measured."})
                return None
            studied = usable[0]
            series["compare"] = [x for x in studied.tasks[case.compared] if x.kind == "dicom"]
            names = [visit.name for visit in usable]
            left_out = [visit.name for visit in case.visits if visit.name not in names]
            folders = [self._out / name for name in names]
            job = replace(job, visits=folders, compared=case.compared, left_out=left_out)
        for task, found in series.items():
            # A job may cross a network, and needs none of the patient's tags.
            job.tasks[task] = [
                replace(one, title=studied.title_of(one), patient=(), patient_id="")
                for one in found
            ]
            if model := settings.models.get(task):
                job.models[task] = (model.folder.absolute(), settings.model_digest(task))
        return job

    def record(self, case: Case, errors: Mapping[str, str | None]) -> None:
        for task, error in errors.items():
            entry = self.ledgers[case.name].tasks[task]
            entry.outputs = "" if error else outputs_digest(self._out / case.name, task)
            entry.error = error or (None if entry.outputs else _UNSEEN)
        self.save(case.name)

    def save(self, name: str) -> None:
        ledger = self.ledgers[name]
        if ledger != self._saved.get(name):
            for task, entry in ledger.tasks.items():
                if not entry.outputs and entry.error != WAITING:
                    drop_section(self._out / name / "report.html", task)
            ledger.save(self._out / name)
            self._saved[name] = ledger.model_copy(deep=True)

    def _inputs(self, case: Case, task: str) -> str:
        if not case.visits:
            return digest([(x.stamp, x.sequence, x.corrected) for x in case.tasks[task]])
        return digest([(visit.name, self._outputs(visit, case.compared)) for visit in case.visits])

    def _settings_digest(self, case: Case, task: str) -> str:
        settings = self._settings
        model = None if case.visits else settings.model_digest(task)
        return digest(__version__, model, settings.force, settings.dicom_seg)

    def _outputs(self, visit: Case, task: str) -> str:
        """As they are now, since a comparison reads a corrected mask without another run."""
        ledger = self.ledgers.get(visit.name)
        current = ledger and ledger.tasks.get(task, Entry()).outputs
        return outputs_digest(self._out / visit.name, task) if current else ""

    def _usable(self, case: Case) -> list[Case]:
        return [
            visit
            for visit in case.visits
            if self._outputs(visit, case.compared)
            and (read_record(self._out / visit.name, case.compared) or {}).get("masks")
        ]
