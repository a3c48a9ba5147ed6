import sys
from pathlib import Path

from gradsleuth import startup

startup.collect_garbage_seldom()

from gradsleuth.diagnosis import job

stage, plan, place, python, target, slots, attempt = sys.argv[1:]
job.run(stage == "across", Path(plan), place, python, Path(target), int(slots), int(attempt))
