"""Running a model over the cases of a split, and scoring each."""

from dataclasses import dataclass
from typing import Any

from brainlens.errors import InputError
from brainlens.evaluation import pictures
from brainlens.evaluation.outlines import OutlineScorer
from brainlens.evaluation.report import WORST_CASES, draw_case
from brainlens.evaluation.summary import Row, summarize_all
from brainlens.image.image import Image
from brainlens.io.datasets import Case, Dataset, digest_of
from brainlens.methods.merging import channel_order
from brainlens.methods.pictures.reading import read_off
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model
from brainlens.models.card import Score
from brainlens.models.model import Model

# The card keeps these and every Dice.
_RECORDED = (
    "volume_error_pct",
    "hd95_mm",
    "accuracy",
    "presence_balanced_accuracy",
    "mask_dice",
    "map50",
    "ece",
)


@dataclass(frozen=True)
class _Outcome:
    prediction: Prediction
    scan: Image
    found: Image | None
    truth: Image | None
    measurements: dict[str, Any]  # Of a picture.
    learnt: bool = False


def score(model: Model, data: Dataset, split: str) -> dict[str, Any]:
    return {"split": split, **summarize_all(score_cases(model, data, split)), "notes": data.notes}


def score_cases(model: Model, data: Dataset, split: str) -> list[Row]:
    cases = data.split(split)
    if not cases:
        held_out = sorted({case.split for case in data.cases} - {"train"})
        other = f"--split {held_out[0]}" if held_out else "--folds 3 to retrain and score in turn"
        raise InputError(
            f"{data.root} has no {split} split. Give one in cases.csv, or use {other}."
        )
    channel_order(model.card, data)
    shared = {x.name.lower() for x in model.card.labels} & {x.lower() for x in data.labels}
    # Pictures of other classes still show whether the model finds a tumor.
    scorer = OutlineScorer(model.card, data) if shared or not data.holds_pictures else None
    return [_row(case, data, _run(model, data, case), scorer) for case in cases]


def record_scores(model: Model, scores: dict[str, Any]) -> None:
    """Put the scores on the card, in place of earlier ones for the same data and split."""
    split, sources = scores["split"], scores["by_source"]
    if "without_duplicates" in scores:
        unseen = [row for row in scores["per_case"] if not row.get("repeats")]
        sources = summarize_all(unseen)["by_source"] if unseen else {}
    kept = [old for old in model.card.scores if old.split != split or old.data not in sources]
    model.card.scores = kept + [
        Score(name=name, value=value, cases=found["sample_sizes"][name], split=split, data=source)
        for source, found in sources.items()
        for name, value in found["scores"].items()
        if value is not None and (name.startswith("dice") or name in _RECORDED)
    ]


def draw_worst(model: Model, data: Dataset, rows: list[Row]) -> list[tuple[float, str, str]]:
    """The score, the caption and the picture of each of the worst cases."""

    def merit(row: Row) -> float:
        if (overlap := row["scores"].get("dice")) is not None:
            return overlap
        return (
            row["answer"]["probabilities"].get(row["answer"]["true"], 0) if "answer" in row else 1
        )

    cases, drawn = {case.name: case for case in data.cases}, []
    for row in sorted(rows, key=merit)[:WORST_CASES]:
        outcome, words = _run(model, data, cases[row["case"]]), [row["case"]]
        if row["scores"].get("dice") is not None:
            words.append(f"Dice {row['scores']['dice']:.2f}")
        if "answer" in row:
            words.append("{true} read as {predicted}".format_map(row["answer"]))
        drawn.append(
            (merit(row), ", ".join(words), draw_case(outcome.scan, outcome.found, outcome.truth))
        )
    return drawn


def _run(model: Model, data: Dataset, case: Case) -> _Outcome:
    channels, truth = data.read(case) if case.mask else (data.read_images(case), None)
    order, scan = channel_order(model.card, data), channels[-1]
    prediction = run_model(model, [None if slot is None else channels[slot] for slot in order])
    if not data.holds_pictures:
        learnt = (
            bool(model.learnt) and case.split != "train" and digest_of(channels) in model.learnt
        )
        labels = prediction.label_map(model.card.labels, scan.grid)
        return _Outcome(prediction, scan, labels, truth, {}, learnt)
    measurements, found = read_off(prediction, model.card, scan.grid)
    return _Outcome(prediction, scan, found, truth, measurements)


def _row(case: Case, data: Dataset, outcome: _Outcome, scorer: OutlineScorer | None) -> Row:
    found, truth, scores = outcome.found, outcome.truth, {}
    if scorer and found and truth:
        scores = scorer.score(outcome.prediction, found, truth, outcome.scan)
    source = case.facts.get("source", data.name)
    row: Row = {"case": case.name, "patient": case.patient, "source": source, "scores": scores}
    if data.holds_pictures:
        answer = pictures.answer_of(
            data.class_of(case), case.boxes, outcome.measurements, truth, outcome.scan.data.shape
        )
        scores["accuracy"] = float(answer["true"] == answer["predicted"]) if scorer else None
        scores |= pictures.mask_scores(found, truth) if found and truth else {}
        row |= {"answer": answer, "repeats": case.repeats}
    return row | ({"repeats": True} if outcome.learnt else {})
