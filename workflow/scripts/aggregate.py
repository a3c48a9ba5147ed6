import sys
from pathlib import Path

from gradsleuth.plan.folder import ResultFolder
from gradsleuth.verdicts.aggregate import write_results

plans = sys.stdin.read().split("\0")[:-1]
write_results(ResultFolder(Path(sys.argv[1])), map(Path, plans))
