"""Train a method with each stage switched off in turn, and score every model.

python benchmarks/stages.py slns DATA OUT [--only NAME ...]

Finished runs in OUT are not repeated. Run it with OMP_NUM_THREADS=1 to compare CPU seconds.
"""

import argparse
import json
import time
from pathlib import Path

import brainlens
from brainlens.methods.registry import trainer

SETUPS = {
    "slns": {
        "data": "glioma",
        "options": {"labelled": 7, "steps": 400},
        # This stage describes the outlines and does not change them.
        "skipped": ["impact"],
        "others": {
            "paper preset": {"preset": "paper"},
            "unet": {"method": "unet", "steps": 200},
        },
        "scores": [
            *("dice_whole_tumor", "dice_tumor_core", "dice_enhancing"),
            *("patch_accuracy", "patch_sensitivity", "patch_specificity", "patch_f1"),
        ],
    },
}


def run(name: str, data: Path, out: Path, options: dict) -> dict:
    folder = out / name.replace(" ", "-")
    record = folder / "benchmark.json"
    if not record.exists():
        started = time.process_time()
        model = brainlens.train(data, folder, **options)
        found = {"cpu_s": time.process_time() - started, "notes": model.card.notes}
        record.write_text(json.dumps(found | brainlens.evaluate(model, data)))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=SETUPS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    setup = SETUPS[arguments.method]
    stages = [x for x in trainer(arguments.method).STAGES if x not in setup["skipped"]]
    variants = {"all stages": {}} | {f"without {x}": {"without": x} for x in stages}
    print("| |", " | ".join(setup["scores"]), "| CPU s |")
    for name, change in (variants | setup["others"]).items():
        if name in (arguments.only or [name]):
            options = {"method": arguments.method} | setup["options"] | change
            found = run(name, arguments.data / setup["data"], arguments.out, options)
            scores = (found["scores"].get(score) for score in setup["scores"])
            cells = " | ".join("" if score is None else f"{score:.3f}" for score in scores)
            print(f"| {name} | {cells} | {found['cpu_s']:.0f} |", *found["notes"], flush=True)


if __name__ == "__main__":
    main()
