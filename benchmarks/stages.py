"""Train a method with each stage switched off in turn, and score every model on `test`.

python benchmarks/stages.py METHOD DATA OUT [--only NAME ...]

Finished runs in OUT are not repeated. Run it with OMP_NUM_THREADS=1 to compare CPU seconds.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import brainlens
from brainlens.models.model import open_model


def each_off(*stages: str, also: tuple[str, ...] = ()) -> dict:
    return {f"without {stage}": {"without": [stage, *also]} for stage in stages}


PICTURE_SCORES = [
    *("cheng/accuracy", "cheng/mask_dice", "cheng/map50"),
    *("tcga-lgg/presence_balanced_accuracy", "ece"),
]
SETUPS = {
    "slns": {
        "data": "glioma",
        "options": {"labelled": 7, "steps": 400},
        "variants": each_off(
            "contourlet", "glcm", "haris", "vae", "lstm", "class-weights", "self-learning"
        )
        | {"paper preset": {"preset": "paper"}, "unet": {"method": "unet", "steps": 700}},
        "scores": [
            *("dice_whole_tumor", "dice_tumor_core", "dice_enhancing"),
            *("patch_accuracy", "patch_sensitivity", "patch_specificity", "patch_f1"),
        ],
    },
    "bts-neunet": {
        "data": "four-classes",  # From stroke_data.py.
        "options": {"steps": 250},
        "variants": each_off(
            "wtbb", "ctbagn", "densegooglenet", "wso", "dbn", "attention", "nested"
        )
        | {"paper preset": {"preset": "paper", "steps": 100}},
        "scores": [
            *("dice_GM", "dice_WM", "dice_CSF", "dice_lesion"),
            *("accuracy", "precision", "sensitivity", "specificity"),
        ],
    },
    "xaiss": {
        "data": "tumor-slices",
        "options": {"labelled": 1000, "steps": 400},
        "variants": each_off(
            "medu-net", "brann", "irmo", "bilateral", "backbone", "fine-tuning", "imagenet"
        )
        | {
            "resnet50 frozen": {"backbone": "resnet50", "without": "fine-tuning"},
            "resnet50 fine-tuned": {"backbone": "resnet50"},
        },
        "scores": PICTURE_SCORES,
    },
    "iyolo": {
        "data": "tumor-slices",
        "options": {"labelled": 1000, "steps": 450},
        # These stages act only in prediction, so they are taken off the first model's card.
        "variants": {
            f"without {x}": {"off the card": x}
            for x in ("letterbox", "kapur", "cuckoo", "classifier")
        }
        | each_off(
            "diou", "focal", "diffusion", "imagenet", "mosaic", "anchors", also=("classifier",)
        )
        | {"without focal and diou": {"without": ["focal", "diou", "classifier"]}}
        | each_off("detector")
        | {"without detector and hgsoa": {"without": ["detector", "hgsoa"]}}
        | {"all slices, 2000 steps": {"labelled": None, "steps": 2000}},
        "scores": PICTURE_SCORES,
    },
}


def run(name: str, data: Path, out: Path, options: dict) -> dict:
    folder = out / name.replace(" ", "-")
    record = folder / "benchmark.json"
    if not record.exists():
        started = time.process_time()
        if stage := options.get("off the card"):
            model = open_model(shutil.copytree(out / "all-stages", folder))
            model.card.stages.remove(stage)
        else:
            model = brainlens.train(data, folder, **options)
        found = {"cpu_s": time.process_time() - started}
        found |= brainlens.evaluate(model, data) | {"notes": model.card.notes}
        record.write_text(json.dumps(found))
    return json.loads(record.read_text())


def cell(found: dict, score: str) -> str:
    source, _, name = score.rpartition("/")
    value = (found["by_source"][source] if source else found)["scores"].get(name)
    return "" if value is None else f"{value:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=SETUPS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    setup = SETUPS[arguments.method]
    print("| |", " | ".join(setup["scores"]), "| CPU s |")
    for name, change in ({"all stages": {}} | setup["variants"]).items():
        if name in (arguments.only or [name]):
            options = {"method": arguments.method} | setup["options"] | change
            found = run(name, arguments.data / setup["data"], arguments.out, options)
            cells = " | ".join(cell(found, score) for score in setup["scores"])
            print(f"| {name} | {cells} | {found['cpu_s']:.0f} |", *found["notes"], flush=True)


if __name__ == "__main__":
    main()
