import sys
from pathlib import Path

from gradsleuth import startup

startup.collect_garbage_seldom()

from gradsleuth.scheduling.study import write_plan

write_plan(sys.stdin.read(), Path(sys.argv[1]))
