import sys
from pathlib import Path

from gradsleuth.scheduling.study import write_plan

write_plan(sys.stdin.read(), Path(sys.argv[1]))
