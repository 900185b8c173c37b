"""`methods.txt`: what was done to a cohort, as a paragraph for a paper."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from brainlens.cohort.tasks import SEQUENCES, model_for
from brainlens.io.atomic import write_keeping_changes
from brainlens.models.model import Model
from brainlens.results.table import Row

_REFERENCES = {
    "Gorgolewski et al., 2016": "Gorgolewski KJ, Auer T, Calhoun VD, et al. The brain imaging data "
    "structure, a format for organizing and describing outputs of neuroimaging experiments. "
    "Sci Data 2016;3:160044. doi:10.1038/sdata.2016.44",
    "Li et al., 2016": "Li X, Morgan PS, Ashburner J, Smith J, Rorden C. The first step for "
    "neuroimaging data analysis: DICOM to NIfTI conversion. J Neurosci Methods 2016;264:47-56. "
    "doi:10.1016/j.jneumeth.2016.03.001",
    "Ronneberger et al., 2015": "Ronneberger O, Fischer P, Brox T. U-Net: convolutional networks "
    "for biomedical image segmentation. MICCAI 2015, LNCS 9351:234-241. "
    "doi:10.1007/978-3-319-24574-4_28",
    "Wen et al., 2023": "Wen PY, van den Bent M, Youssef G, et al. RANO 2.0: update to the "
    "Response Assessment in Neuro-Oncology criteria for high- and low-grade gliomas in adults. "
    "J Clin Oncol 2023;41:5187-5199. doi:10.1200/JCO.23.01059",
}
_OUTLINED = {
    "anatomy": "Brain tissues and hippocampi were segmented",
    "glioma": "Glioma regions were segmented",
    "stroke": "Stroke lesions were segmented",
    "tumor": "Tumors in single slices were typed and outlined",
}
_U_NETS = {"cascade", "infarct", "multiseq", "unet"}


def write_methods(
    out: Path, rows: list[Row], others: dict[str, Model], *, bids: bool, dicom: bool
) -> None:
    studies = [row for row in rows if not row.is_comparison]
    versions = {x["brainlens_version"] for row in rows for x in row.records.values()}
    subjects = {row.facts.get("subject", row.case) for row in studies}
    sentences = [
        f"{_count(len(studies), 'MRI study', 'MRI studies')} of "
        f"{_count(len(subjects), 'subject', 'subjects')} "
        f"{'was' if len(studies) == 1 else 'were'} processed with brainlens "
        f"{' and '.join(sorted(versions))}".strip()
        + ".",
        *["The data followed the Brain Imaging Data Structure (Gorgolewski et al., 2016)."] * bids,
        *["DICOM series were converted with dcm2niix (Li et al., 2016)."] * dicom,
    ]
    credits: list[str] = []
    for task, done in _OUTLINED.items():
        records = [row.records[task] for row in studies if row.records.get(task, {}).get("masks")]
        used = Counter(
            (x["model"]["name"], x["model"]["method"], x["model"]["sha256"]) for x in records
        )
        for (name, method, sha256), count in used.items():
            u_net = task in SEQUENCES and method in _U_NETS
            how = (
                "U-Net convolutional networks (Ronneberger et al., 2015)"
                if u_net
                else f"the {method} method"
            )
            sentences.append(
                f"{done} in {_count(count, 'study', 'studies')} by {how}, "
                f"with the model {name} (SHA-256 {sha256[:12]})."
            )
            if (model := model_for(task, others)).sha256 == sha256:
                if task == "stroke" and task not in others:
                    sentences.append("That model was trained on simulated lesions.")
                credits += (x for data in model.card.data for x in data.licence.split(" | "))
    paragraph = " ".join([*sentences, *_comparisons(rows), *_quality(studies)])
    cited = [reference for short, reference in _REFERENCES.items() if short in paragraph]
    lists = {
        "References": cited,
        "The models' training data, and its terms": dict.fromkeys(credits),
    }
    parts = [
        "\n".join([title, *(f"- {x}" for x in lines)]) for title, lines in lists.items() if lines
    ]
    write_keeping_changes(out / "methods.txt", "\n\n".join([paragraph, *parts]) + "\n")


def _comparisons(rows: list[Row]) -> Iterator[str]:
    compared = [row for row in rows if row.records.get("compare", {}).get("masks")]
    if subjects := {row.facts.get("subject", row.case) for row in compared}:
        yield (
            f"The visits of {_count(len(subjects), 'subject', 'subjects')} were aligned rigidly "
            "to the first, and change was measured from the first to the last."
        )
    if any(row.records["compare"]["measurements"]["category"] for row in compared):
        yield (
            "Tumor change was classed by the size thresholds of RANO 2.0 (Wen et al., 2023), "
            "without its clinical criteria."
        )


def _quality(studies: list[Row]) -> Iterator[str]:
    standing = Counter(row.standing for row in studies)
    yield (
        f"Automatic quality checks passed {standing['pass']}, flagged {standing['check']} for "
        f"visual review and failed {standing['fail']} in at least one task; "
        f"{standing['error']} could not be processed in full."
    )
    if forced := sum(row.forced for row in studies):
        yield f"Failed checks were overridden in {_count(forced, 'study', 'studies')}."
    if edited := sum(row.edited for row in studies):
        yield f"Masks were corrected by hand in {_count(edited, 'study', 'studies')}."


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"
