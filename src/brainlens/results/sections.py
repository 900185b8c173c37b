"""The tasks' sections of a saved `report.html`."""

import re
from pathlib import Path

from brainlens.io.atomic import write_files

# Users' text is escaped, so it can never hold one of these comments.
SECTION = re.compile(r"<!-- task (\w+) -->.*?<!-- end -->", re.DOTALL)


def drop_section(report: Path, task: str) -> None:
    """For a result that no longer follows from the case's scans."""
    if report.is_file():
        page = report.read_text("utf-8", errors="replace")
        write_files({report: SECTION.sub(lambda x: "" if x[1] == task else x[0], page)})
