import sys
from pathlib import Path

from gradsleuth.aggregation.aggregate import write_results
from gradsleuth.scheduling.folder import ResultFolder

plans = sys.stdin.read().split("\0")[:-1]
write_results(ResultFolder(Path(sys.argv[1])), map(Path, plans))
