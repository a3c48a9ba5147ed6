import sys
from pathlib import Path

from gradsleuth import startup

startup.collect_garbage_seldom()

from gradsleuth.scheduling.folder import ResultFolder

# Seaborn would take a second to load SciPy, which is optional and which no figure needs.
sys.modules["scipy"] = None  # type: ignore[assignment]
from gradsleuth.report.page import write_report

write_report(ResultFolder(Path(sys.argv[1])))
