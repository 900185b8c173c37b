"""The quality verdict."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["pass", "check", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "check", "fail")
Concern = tuple[Verdict, str]


@dataclass(frozen=True)
class Quality:
    """`check` means look at the outlines before use. `fail` means the scan cannot be judged."""

    verdict: Verdict
    reasons: list[str]

    @classmethod
    def from_concerns(cls, concerns: Iterable[Concern]) -> "Quality":
        """The worst verdict, with the reasons for it."""
        found = list(concerns)
        worst = max((verdict for verdict, _ in found), key=VERDICTS.index, default=VERDICTS[0])
        return cls(worst, [reason for verdict, reason in found if verdict == worst])
