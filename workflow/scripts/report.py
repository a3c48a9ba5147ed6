import sys
from pathlib import Path

from gradsleuth.scheduling.folder import ResultFolder

# Seaborn would take a second to load SciPy, which is optional and which no figure needs.
sys.modules["scipy"] = None  # type: ignore[assignment]
from gradsleuth.report.page import write_report  # noqa: E402

write_report(ResultFolder(Path(sys.argv[1])))
