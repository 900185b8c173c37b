"""What `train` reaches in a given time, scored on `test`.

python benchmarks/training.py DATA OUT GROUP...

Runs take one thread, and their minutes are counted in CPU time, so that a busy machine gives the
same figures. The `clock` group alone runs the command itself on all cores, and needs an idle
machine. Finished runs in OUT are not repeated.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import training_sets
from speed.case import Command
from speed.timing import time_job

STAGES = ("cnn", "atlases", "enhancement", "glcm", "dhsofm", "scb-fcm", "iterative-learning")
FEW = {"method": "ss-dnfil", "labelled": 4}
GROUPS = {
    "clock": {
        "1 minute": {"minutes": 1},
        "7 minutes": {"minutes": 7},
        "15 minutes": {"minutes": 15},
        "300 steps": {"steps": 300},
        "300 steps, ten times the cases": {"steps": 300, "data": training_sets.tenfold},
    },
    "long": {"12 minutes": {"minutes": 12}},
    "few": {
        f"{method}, seed {seed}": FEW | {"method": method, "minutes": 3, "seed": seed}
        for seed in range(3)
        for method in ("ss-dnfil", "unet")
    },
    "corrupted": {
        "unet, clean": {"minutes": 1},
        "unet, corrupted": {"minutes": 1, "data": training_sets.corrupted},
        "unet, corrupted, no review": {
            "minutes": 1,
            "data": training_sets.corrupted,
            "without": "label-review",
        },
        "ss-dnfil, clean": {"method": "ss-dnfil", "minutes": 2},
        "ss-dnfil, corrupted": {
            "method": "ss-dnfil",
            "minutes": 2,
            "data": training_sets.corrupted,
        },
    },
    "whole": {"whole": {"minutes": 4, "labelled": 6, "data": training_sets.whole_hippocampi}},
    "others": {
        "lgg": {"minutes": 2, "data": "lgg"},
        "tissues": {"minutes": 2, "data": "anatomy", "labels": "tissues"},
    },
    "stages": {"all stages": FEW | {"minutes": 1.5}}
    | {f"without {x}": FEW | {"minutes": 1.5, "without": x} for x in (*STAGES, "clean-up")}
    | {"paper preset": FEW | {"minutes": 1.5, "preset": "paper"}},
    "curve": {f"{n} labelled": {"labelled": n, "minutes": 0.75} for n in (1, 2, 4, 8, 16, 48, 153)},
}


def by_command(data: Path, folder: Path, options: dict) -> dict:
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    folder.parent.mkdir(parents=True, exist_ok=True)
    command = Command("train", data, "-o", folder, *words)
    timing = time_job(command, Path(sys.executable), folder.parent)
    return {"wall_s": round(timing.wall_s), "peak_mb": round(timing.peak_mb)}


def by_cpu_time(data: Path, folder: Path, options: dict) -> dict:
    import SimpleITK
    import torch

    import brainlens

    torch.set_num_threads(1)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    time.monotonic, started = time.process_time, time.process_time()
    brainlens.train(data, folder, **options)
    return {"cpu_s": round(time.process_time() - started)}


def run(group: str, name: str, root: Path, out: Path) -> dict:
    import brainlens

    options, folder = dict(GROUPS[group][name]), out / group / name.replace(" ", "-")
    source = options.pop("data", "hippocampus")
    data = source(root, out) if callable(source) else root / source
    record = folder / "benchmark.json"
    if not record.exists():
        cost = (by_command if group == "clock" else by_cpu_time)(data, folder, options)
        scored = root / "hippocampus" if source is training_sets.tenfold else data
        scores = brainlens.evaluate(folder, scored)
        del scores["notes"]
        record.write_text(json.dumps({"cost": cost} | scores))
    return json.loads((folder / "model.json").read_text()) | json.loads(record.read_text())


def plot_curve(root: Path, out: Path) -> None:
    from matplotlib import pyplot

    counts = [options["labelled"] for options in GROUPS["curve"].values()]
    runs = [run("curve", name, root, out) for name in GROUPS["curve"]]
    figure, axes = pyplot.subplots(figsize=(5.5, 3), layout="constrained")
    axes.plot(counts, [x["scores"]["dice"] for x in runs], "o-")
    axes.fill_between(counts, *zip(*(x["intervals"]["dice"] for x in runs), strict=True), alpha=0.2)
    axes.set(xscale="log", xlabel="Labelled cases", ylabel="Dice")
    axes.set_xticks(counts, map(str, counts))
    figure.savefig(out / "labels.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    for group in arguments.groups:
        for name in (x for x in GROUPS[group] if x in (arguments.only or [x])):
            found = run(group, name, arguments.data, arguments.out)
            low, high = found["intervals"]["dice"]
            scores = f"{found['scores']['dice']:.3f} ({low:.3f} to {high:.3f})"
            details = [found[key] for key in ("cost", "steps", "spacing_mm", "settings", "notes")]
            print(f"| {name} | {scores} | {found['scores']['jaccard']:.3f} |", *details, flush=True)
        if group == "curve":
            plot_curve(arguments.data, arguments.out)


if __name__ == "__main__":
    main()
