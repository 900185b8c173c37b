"""Results as terminal text."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brainlens.models.model import Model
    from brainlens.results.result import Result


def error(message: object) -> None:
    print(f"Error: {message}", file=sys.stderr)


def result_text(result: "Result", folder: Path) -> str:
    from brainlens.results.report import describe

    marks = [f"quality {result.quality.verdict}"]
    marks += ["measured by force"] * result.forced
    marks += [f"{name} edited" for name, mask in result.masks.items() if mask.edited]
    read = [("Read", scan.name) for scan in result.scans.values() if scan.name != result.case]
    rows = describe(result) if result.forced or result.quality.verdict != "fail" else []
    return "\n".join(
        [
            f"{folder.name}: {', '.join(marks)}",
            *(f"  {reason}" for reason in result.quality.reasons),
            *_columns([*read, *rows, ("Report", str(folder / "report.html"))]),
        ]
    )


def series_text(found: list[dict[str, Any]]) -> str:
    lines = []
    for row in found:
        lines.append(row["name"] + (f" ({row['description']})" if row["description"] else ""))
        facts = [("Sequence", row["sequence"] or "not recognized")]
        if row["error"]:
            facts.append(("Error", row["error"]))
        else:
            volumes = f", {row['volumes']} volumes" if row["volumes"] > 1 else ""
            facts.append(("Size", " × ".join(map(str, row["shape"])) + volumes))
        if row["spacing_mm"]:
            facts.append(("Voxels", " × ".join(f"{mm:.3g}" for mm in row["spacing_mm"]) + " mm"))
        lines += _columns(facts)
    return "\n".join(lines)


def scores_text(scores: dict[str, Any]) -> str:
    from brainlens.evaluation.report import named_groups

    lines = []
    for title, group in named_groups(scores).items():
        lines.append(f"{title}, {scores['split']} split, {group['cases']} cases")
        # Each label's other scores are in --json and in the report.
        parts = [name.removeprefix("dice") for name in group["scores"] if name.startswith("dice_")]
        rows = [
            (name, f"{value:.3f}" + _interval_text(group["intervals"][name]))
            for name, value in group["scores"].items()
            if value is not None and (name.startswith("dice") or not name.endswith(tuple(parts)))
        ]
        lines += _columns(rows)
    for name, group in scores.get("baselines", {}).items():
        accuracy = (
            f"{group['scores']['accuracy']:.3f}{_interval_text(group['intervals']['accuracy'])}"
        )
        lines.append(f"Baseline {name}: accuracy {accuracy}")
    return "\n".join([*lines, *scores["notes"]])


def _interval_text(interval: list[float] | None) -> str:
    return f"  (95%: {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""


def model_text(model: "Model") -> str:
    card = model.card
    rows = [
        (
            f"{score.name.capitalize()} on {score.data} {score.split}",
            f"{score.value:.3f} ({score.cases} cases)",
        )
        for score in card.scores
        if score.name == "dice" or (score.name == "accuracy" and card.spacing_mm is None)
    ]
    trained = ("Trained", f"{sum(card.steps.values())} steps on {card.training_cases} cases")
    return "\n".join([f"Model saved in {model.folder}", *_columns([trained, *rows]), *card.notes])


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return [f"  {name:<{width}}  {value}" for name, value in rows]
