"""The survey's table: each op against each setting and version."""

from collections import defaultdict

from gradsleuth.aggregation import survey_table
from gradsleuth.config.axes import AXES
from gradsleuth.results.findings import Surveyed
from gradsleuth.survey.inputs import label

_ORDER = ("fault", "raw_op_only", "not_promised", "not_checked", "ok", "unsupported")


class SurveyTable:
    def __init__(self, cells: list[Surveyed]) -> None:
        self.tallies = survey_table.tallies(cells)
        self._varied = [axis for axis in AXES if len({cell.setting[axis] for cell in cells}) > 1]
        self.columns = list(dict.fromkeys(self._column(cell) for cell in cells if cell.input and cell.tf_version))
        by_op: dict[str, list[Surveyed]] = defaultdict(list)
        for cell in cells:
            by_op[cell.op].append(cell)
        self.ops = dict(sorted(by_op.items(), key=lambda item: min(_ORDER.index(survey_table.verdict_of(item[1])), 3)))

    def _column(self, cell: Surveyed) -> tuple[str, ...]:
        changed = (axis for axis in self._varied if axis != "env" and cell.setting[axis] != AXES[axis].untouched)
        return cell.tf_version, *(f"{'' if a in ('mode', 'device') else f'{a} '}{cell.setting[a]}" for a in changed)

    def verdict(self, op: str) -> str:
        return survey_table.verdict_of(self.ops[op])

    def row(self, op: str) -> list[tuple[str, int, int]]:
        """For each column: the verdict, how many of its gradients have that verdict, and how many there are."""
        row: list[tuple[str, int, int]] = []
        for column in self.columns:
            here = [cell for cell in self.ops[op] if cell.input and self._column(cell) == column]
            verdicts = {survey_table.verdict_of([cell]) for cell in here} or {"not_checked"}
            verdict = next(word for word in _ORDER if word in verdicts)
            row.append((verdict, sum(survey_table.verdict_of([cell]) == verdict for cell in here), len(here)))
        return row

    def remarks(self, op: str) -> list[str]:
        """Why each gradient that is neither ok nor faulty is so."""
        cells = [cell for cell in self.ops[op] if cell.reason and not cell.has_symptom]
        labels: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for cell in sorted(cells, key=lambda cell: _ORDER.index(cell.verdict)):
            labels[cell.verdict, cell.reason][label(cell.input, cell.order) if cell.input else "all"] = None
        return [f"{verdict.replace('_', ' ')} ({'; '.join(where)}): {why}" for (verdict, why), where in labels.items()]
