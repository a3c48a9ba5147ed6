import sys
from pathlib import Path

from gradsleuth import startup

startup.collect_garbage_seldom()

from gradsleuth.aggregation.aggregate import write_results
from gradsleuth.diagnosis import job
from gradsleuth.scheduling.folder import ResultFolder

plans = sys.stdin.read().split("\0")[:-1]
write_results(ResultFolder(Path(sys.argv[1])), (job.collect(Path(plan)) for plan in plans))
