"""The shipped tasks, as commands and as verbs. Each function is a group, and describes it."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np

from benchmarks.data_sets import image_file, label_file, read_labels
from benchmarks.scoring import GLIOMA_REGIONS, dice
from benchmarks.speed import peers, upload
from benchmarks.speed.case import OUT, Call, Case, Command
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.verbs import verb


def _overlaps(out: Path, mask: str, pairs: dict[str, tuple[list[int], np.ndarray]]) -> str:
    """Each pair is a region's values in the saved mask, and its true voxels."""
    found = read_labels(next(out.rglob(f"{mask}_dseg.nii.gz")))
    scores = (f"{name} {dice(np.isin(found, x), true):.3f}" for name, (x, true) in pairs.items())
    return f"Dice: {', '.join(scores)}"


def start(inputs: Inputs) -> Iterator[Case]:
    """`--help`, `demo` and `info`."""
    yield Case("`--help`", Command("--help", repeats=5), target_s=0.3)
    yield Case("`demo`", Command("demo", "-o", OUT))
    yield verb("the sample", "demo", repeats=1)
    dicom = inputs.data / "formats" / "dicom_t1_siemens_decubitus"
    yield Case("`info`, a DICOM series of 35 slices", Command("info", dicom))
    for title, times, repeats in (("256³ head", 1, 3), ("10× the voxels", 10, 1)):
        yield Case(f"`info`, {title}", Command("info", inputs.head(times), repeats=repeats))
        yield verb(title, "info", inputs.head(times), repeats=repeats)


def anatomy(inputs: Inputs) -> Iterator[Case]:
    """The heads are an IXI scan resampled to a 256 mm cube, with noise. The peers need a brain
    mask, so they meet us on a stripped MICCAI scan with manual labels. They find three tissues
    in five rounds, and no hippocampus, and write no report."""
    command = Command("anatomy", inputs.head(), "-o", OUT, repeats=5)
    yield Case("`anatomy`, 256³ head", command, target_s=3)
    yield Case("`anatomy`, 10× the voxels", Command("anatomy", inputs.head(10), "-o", OUT))
    heads = sorted(inputs.heads(10).iterdir())
    yield Case("`anatomy`, ten 256³ heads", Command("anatomy", *heads, "-o", OUT))
    yield verb("256³ head", "anatomy", inputs.head(), repeats=2)
    yield verb("10× the voxels", "anatomy", inputs.head(10), repeats=1)

    folder, name = inputs.data / "anatomy", inputs.test_names("anatomy", "miccai")[0]
    scan, labels = image_file(folder, name), read_labels(label_file(folder, name))
    tissues = json.loads((folder / "dataset.json").read_text())["tissues"]
    pairs = {x: ([value], np.isin(labels, tissues[x])) for value, x in enumerate(("GM", "WM"), 1)}
    yield Case(
        "`anatomy`, stripped scan at 1 mm",
        Command("anatomy", scan, "-o", OUT, repeats=3),
        {
            "ANTs Atropos": peers.command(peers.atropos, scan, OUT),
            "DIPY's HMRF": peers.command(peers.dipy_hmrf, scan, OUT),
        },
        target_ratio=2,
        score=lambda out: _overlaps(out, "tissue", pairs),
    )


def glioma(inputs: Inputs) -> Iterator[Case]:
    """The peers' networks are untrained, which does not change their time. Their rows hold only
    the network on the brain's bounding box: no start-up, files, mirroring or ensemble."""
    study, labels = inputs.glioma(1), np.minimum(read_labels(inputs.native("seg")), 3)
    pairs = {x.replace("_", " "): (y, np.isin(labels, y)) for x, y in GLIOMA_REGIONS.items()}
    brain = np.ptp(np.argwhere(nibabel.load(inputs.native("t1")).get_fdata() > 0), axis=0) + 1
    patches = peers.nnunet_patches(brain)
    yield Case(
        "`glioma`, 1 mm study",
        Command("glioma", study, "-o", OUT, repeats=5),
        {
            f"nnU-Net's 3-D network, one 128³ patch times {patches}": Call(
                peers.nnunet_patch, repeats=1, scale=patches
            ),
            "MONAI's SegResNet, one pass": Call(peers.segresnet, brain, repeats=1),
        },
        target_s=3,
        target_ratio=2,
        score=lambda out: _overlaps(out, "glioma", pairs),
    )
    yield Case("`glioma`, 10× the voxels", Command("glioma", inputs.glioma(10), "-o", OUT))
    moved = Command("glioma", inputs.moved_glioma(), "-o", OUT)
    yield Case("`glioma`, 512 × 512 × 32, the head moved between sequences", moved)
    yield verb("1 mm study", "glioma", study, repeats=2)
    yield verb("10× the voxels", "glioma", inputs.glioma(10), repeats=1)


def stroke(inputs: Inputs) -> Iterator[Case]:
    """Two real strokes, labelled by another model."""
    for name in inputs.test_names("stroke"):
        pairs = {"lesion": ([1], read_labels(label_file(inputs.data / "stroke", name)) > 0)}
        yield Case(
            f"`stroke`, {name}",
            Command("stroke", inputs.stroke(name, 1), "-o", OUT, repeats=3),
            target_s=2,
            score=lambda out, pairs=pairs: _overlaps(out, "stroke", pairs),
        )
    yield Case("`stroke`, 10× the voxels", Command("stroke", inputs.stroke(name, 10), "-o", OUT))
    yield verb(name, "stroke", inputs.stroke(name, 1))
    yield verb("10× the voxels", "stroke", inputs.stroke(name, 10), repeats=1)


def tumor(inputs: Inputs) -> Iterator[Case]:
    """Slices are 256 pixels a side. Ultralytics runs an untrained YOLO26n-seg at that size and
    saves a marked picture for each; it finds nothing, so it draws no mask. `lime` takes as many
    samples as we do, from the float graph of our own network."""
    from brainlens.models.model import shipped_model

    picture, yolo = inputs.picture(), "Ultralytics"
    yield Case(
        "`tumor`, one slice",
        Command("tumor", picture, "-o", OUT, repeats=5),
        {yolo: peers.command(peers.yolo, picture, OUT, repeats=3)},
        target_s=1,
        target_ratio=2,
    )
    yield Case("`tumor`, 10× the pixels", Command("tumor", inputs.picture(10), "-o", OUT))
    network = shipped_model("tumor").folder / "spotter.onnx"
    yield Case(
        "`tumor --explain`",
        Command("tumor", picture, "--explain", "-o", OUT, repeats=3),
        {"`lime`": peers.command(peers.lime, picture, network)},
        target_s=5,
        target_ratio=2,
    )
    for count in (20, 200):
        folder, is_batch = inputs.pictures(count), count == 200
        yield Case(
            f"`tumor`, each of {count} slices",
            Command("tumor", folder, "--force", "-o", OUT, scale=1 / count),
            {yolo: peers.command(peers.yolo, folder, OUT, scale=1 / count)} if is_batch else {},
            target_s=0.04 if is_batch else None,
            target_ratio=2,
        )
    yield verb("one slice", "tumor", picture, repeats=5)
    yield verb("10× the pixels", "tumor", inputs.picture(10))
    yield verb("explained", "tumor", picture, explain=True, repeats=2)


def compare(inputs: Inputs) -> Iterator[Case]:
    """The visits are the 1 mm glioma study and its moved copy in thick slices, in turn."""
    studies = inputs.glioma(1), inputs.moved_glioma()
    yield Case("`compare`, two studies", Command("compare", *studies, "-o", OUT))
    visits = sorted(inputs.visits(20).glob("visit*"))
    for count in (2, 20):
        yield Case(f"`compare`, {count} results", Command("compare", *visits[:count], "-o", OUT))
    yield verb("2 results", "compare", *visits[:2], repeats=1)


def cohorts(inputs: Inputs) -> Iterator[Case]:
    """Glioma studies: T1c, T2 and FLAIR at 2 mm. `serve` is timed from the server's start, through
    the page's own requests to upload, plan, measure and download, to its end."""

    def measured(out: Path) -> str:
        table = [*csv.DictReader((out / "measurements.csv").read_text().splitlines())]
        return f"{sum(bool(row['whole_tumor_ml']) for row in table)} measured"

    for count in (2, 20):
        command = Command("run", inputs.cohort(count), "-o", OUT)
        yield Case(f"`run`, {count} studies", command, score=measured)
    yield verb("2 studies", "run", inputs.cohort(2), OUT, repeats=1)
    for name, count in (("serve", 1), ("serve", 10), ("serve()", 1)):
        call = Call(upload.visit, upload.SERVERS[name], inputs.cohort(count), repeats=1)
        yield Case(f"`{name}`, an upload of {count}", call, score="{} measured".format)
