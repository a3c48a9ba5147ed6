"""How much of a check is left."""

from gradsleuth.cli import progress
from gradsleuth.config.yaml_file import Document
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.progress_log import ProgressLog
from gradsleuth.scheduling.study import Study
from tests.support import SQUARE, write


def test_a_faulty_script_adds_work_once(tmp_path):
    script = str(write(tmp_path, {"a.py": SQUARE}) / "a.py")
    study = Study(Document({"scenarios": script, "results": str(tmp_path / "out"), "thorough": "off"}))
    study.folder.scenario("a").mkdir(parents=True)
    log, counter = ProgressLog(study.folder.scenario("a"), "job"), progress._ProgressCounter(study, 1)
    fault = Diagnosed(symptom="none_gradient", cause="unused", severity="fault", message="none", evidence="")
    log.finished()
    shares = []
    for _ in range(3):
        counter.update()
        shares.append(counter.share)
        log.found("a", fault.model_dump_json())
    assert shares[0] > shares[1] == shares[2] > 0
