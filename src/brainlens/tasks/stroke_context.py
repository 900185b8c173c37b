"""What a stroke's other scans add: tissues from a T1, and delayed perfusion from a Tmax map."""

from dataclasses import dataclass, field

import numpy as np

from brainlens.image.align import rigid_between
from brainlens.image.image import Image
from brainlens.image.register import Alignment, register_rigid
from brainlens.image.resample import resample
from brainlens.io.diffusion import magnitudes
from brainlens.io.scans import Scan
from brainlens.measure.volumes import volume_ml
from brainlens.methods.infarct.survey import Study, find_brain, misplacement
from brainlens.methods.registry import run_model
from brainlens.models.model import shipped_model
from brainlens.results.quality import Concern, Quality
from brainlens.stages.intensity import zero_background
from brainlens.tasks import quality
from brainlens.tasks.stroke_match import LEAST_FOLD_MATCH, fold_match

TISSUES = {"gray": "Gray matter", "white": "White matter", "csf": "CSF"}
DELAY_S = 6
_FAR_MM = 20
_USUAL_DELAY_S, _LONGEST_DELAY_S = 12, 100


@dataclass
class Context:
    """A scan that cannot be used is left out with a `check`, since the lesion does not need it."""

    study: Study
    dwi: Scan
    force: bool = False
    # With headers that put them on the DWI.
    aligned: dict[str, Image] = field(default_factory=dict)
    concerns: list[Concern] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _moves: dict[str, Alignment] = field(default_factory=dict)

    def add(self, name: str, scan: Scan) -> None:
        faults = [*quality.field_of_view_concerns(scan)] or [*quality.signal_concerns(scan)]
        if faults:
            return self._leave_out(name, faults[0][1])
        image, inside = scan.image.canonical(), self.study.found.inside
        points_mm = inside.above(0.5).points_mm()
        fixed = self.study.inside.with_data(self.study.dwi)
        if name in ("Tmax", "PWI"):
            # A perfusion map shows too little anatomy to find a head in, or to trust a small move.
            image = image.with_data(magnitudes(image.data))
            covered = image.grid.holds(points_mm).mean()
            if covered < 0.15:
                return self._leave_out(name, "It does not overlap the DWI.")
            if covered < 0.85:
                self.concerns.append(
                    ("check", f"{name}: It covers only {covered:.0%} of the brain.")
                )
            moved = misplacement(fixed, image, self.study.found, wary=True)
        else:
            cleaned = image.with_data(zero_background(image.data))
            if (found := find_brain(cleaned)) is None:
                return self._leave_out(name, "No brain was found in it.")
            guess = rigid_between(self.study.found.template_to_world, found.template_to_world)
            moved = register_rigid(fixed, cleaned, points_mm, [guess])
            if fold_match(self.study, moved.place(cleaned)) < LEAST_FOLD_MATCH:
                reason = "Its sulci do not match the ADC's, so it may be of another head."
                if not self.force:
                    return self._leave_out(name, f"{reason} --force uses it.")
                self.concerns.append(("check", f"{name}: {reason}"))
            moved = moved if moved.shift_mm > 1 and moved.gain > 0.02 else None
        if moved:
            self._moves[name] = moved
        if moved and moved.shift_mm > _FAR_MM:
            reason = "It lay far from the DWI. Make sure that it is of the same patient."
            self.concerns.append(("check", f"{name}: {reason}"))
        self.aligned[name] = moved.place(image) if moved else image
        self.notes += alignment_notes(name, moved, scan, self.dwi)
        return None

    def tissues(self, t1: Scan) -> dict[str, Image]:
        """The probability of each tissue where the DWI has it, by the shipped anatomy model."""
        model = shipped_model("anatomy")
        prediction = run_model(model, [t1.image])
        assert prediction.head
        verdict = Quality.from_concerns(quality.t1_concerns(t1, prediction.head))
        if verdict.verdict == "fail":
            self._leave_out("T1", verdict.reasons[0])
            return {}
        self.notes += [f"T1: {reason}" for reason in verdict.reasons]
        maps = {role: x for role in TISSUES if (x := prediction.by_role(model.card.labels, role))}
        moved = self._moves.get("T1")
        return {role: moved.place(x) for role, x in maps.items()} if moved else maps

    def delayed_ml(self) -> float | None:
        """The brain's volume with a Tmax over 6 s, counted in the map's own voxels."""
        if "Tmax" not in self.aligned:
            return None
        tmax = self.aligned["Tmax"]
        brain = resample(self.study.found.inside, tmax.grid).data > 0.4
        usual, longest = np.percentile(tmax.data[brain], [50, 99]) if brain.any() else (0, 0)
        if usual > _USUAL_DELAY_S or longest > _LONGEST_DELAY_S:
            self._leave_out("Tmax", "Its values are not those of a Tmax in seconds.")
            return None
        return round(volume_ml(tmax.with_data(brain & (tmax.data > DELAY_S))), 3)

    def _leave_out(self, name: str, reason: str) -> None:
        self.aligned.pop(name, None)
        self.concerns.append(("check", f"The {name} is left out. {reason}"))


def alignment_notes(name: str, moved: Alignment | None, scan: Scan, dwi: Scan) -> list[str]:
    if moved:
        return [
            f"The {name} was aligned to the DWI: the head had moved by {moved.shift_mm:.1f} mm "
            f"and turned by {moved.degrees:.1f}°."
        ]
    same = scan.image.canonical().grid.matches(dwi.image.canonical().grid)
    return [] if same else [f"The {name} lies on another grid, and was aligned to the DWI."]
