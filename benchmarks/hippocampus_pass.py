"""ss-dnfil as the fine hippocampus pass of `anatomy`, beside the shipped network, on `val`.

python benchmarks/hippocampus_pass.py DATA OUT STEPS

Both get the crops that the cascade itself reads. Manual labels teach, and the other training
scans count as unlabelled.
"""

import sys
from pathlib import Path

import numpy as np
from nibabel import Nifti1Image, save

import brainlens
from brainlens.image.resample import resample
from brainlens.io.layouts import open_dataset
from brainlens.measure.scores import dice
from brainlens.methods.cascade import geometry
from brainlens.methods.cascade.locate import locate
from brainlens.methods.cascade.predict import hippocampus_grid, standardized
from brainlens.methods.registry import run_model
from brainlens.models.model import shipped_model
from brainlens.stages.intensity import zero_background

SIDES = {17: 1, 53: -1}
UNLABELLED = 12


def main() -> None:
    data, out = open_dataset(Path(sys.argv[1], "anatomy")), Path(sys.argv[2])
    model, rows, shipped = shipped_model("anatomy"), ["id,patient,split"], []
    manual = [x for x in data.cases if x.facts["labelled_by"].startswith("manual")]
    others = [x for x in data.split("train") if x.name not in {y.name for y in manual}]
    for case in [x for x in manual if x.split != "test"] + others[:UNLABELLED]:
        (scan,), labels = data.read(case)
        scan = scan.with_data(zero_background(scan.data))
        head = locate(model, geometry.smooth_head(scan))
        image, labelled = standardized(scan, head), case.name in {x.name for x in manual}
        maps = run_model(model, [scan]).maps if case.split == "val" else None
        for value, side in SIDES.items():
            grid = hippocampus_grid(head, model.arrays("template")["hippocampus_mm"], side)
            true = resample(labels.with_data(labels.data == value), grid).data > 0.5
            arrays = {"images": resample(image, grid).data}
            arrays |= {"labels": true.astype(np.uint8)} if labelled else {}
            for folder, array in arrays.items():
                (out / folder).mkdir(parents=True, exist_ok=True)
                save(Nifti1Image(array, np.eye(4)), out / folder / f"{case.name}-{value}.nii")
            rows.append(f"{case.name}-{value},{case.patient},{case.split}")
            shipped += [dice(resample(maps[value], grid).data > 0.5, true)] if maps else []
    (out / "cases.csv").write_text("\n".join(rows))
    trained = brainlens.train(out, out / "model", method="ss-dnfil", steps=int(sys.argv[3]))
    found = brainlens.evaluate(trained, out, split="val")["scores"]["dice"]
    print(f"{len(shipped)} hippocampi: shipped {np.mean(shipped):.3f}, ss-dnfil {found:.3f}")


if __name__ == "__main__":
    main()
