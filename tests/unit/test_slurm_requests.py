"""What a job asks for, held against the executor plugin's own checks."""

from types import SimpleNamespace

import pytest
from snakemake_executor_plugin_slurm.utils import set_gres_string
from snakemake_executor_plugin_slurm.validation import validate_slurm_extra

from gradsleuth.config import yaml_file
from gradsleuth.config.errors import InputError
from gradsleuth.config.schema import Config


class Resources(dict):
    __getattr__ = dict.get


def slurm_of(text):
    return yaml_file.parse(f"slurm: {{{text}}}", "study.yaml").validate(Config).slurm


@pytest.mark.parametrize(
    ("text", "device", "expected"),
    [
        ("constraint: a&b, qos: long", "cpu", {"constraint": "a&b", "qos": "long"}),
        ("extra: --constraint=a|b --qos long", "cpu", {"constraint": "a|b", "qos": "long"}),
        ("extra: -C fast --nice=5 -qlong", "cpu", {"constraint": "fast", "qos": "long", "slurm_extra": "--nice=5"}),
        ("", "gpu:a100", {"gpu": 1, "gpu_model": "a100"}),
        ("", "gpu:tesla_v100-sxm2-32gb", {"slurm_extra": "-G tesla_v100-sxm2-32gb:1"}),
        ("gres: 'gpu:{model}:1'", "gpu", {"gres": "gpu:1"}),
        ("gres: 'gpu:{model}:1'", "gpu:a100-80", {"slurm_extra": "--gpus-per-node=a100-80:1"}),
    ],
)
def test_the_plugin_takes_each_request(text, device, expected):
    request = slurm_of(text).request(device)
    job = SimpleNamespace(resources=Resources(request))
    validate_slurm_extra(job)
    set_gres_string(job)
    assert request == expected


def test_retries_stay_under_both_caps():
    assert [slurm_of("runtime: 20, max_runtime: 50").minutes(attempt) for attempt in (1, 2, 3)] == [20, 40, 50]
    assert (slurm_of("").minutes(3, 60), slurm_of("max_runtime: 10").minutes(1)) == (60, 10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("runtime: 90, max_runtime: 60", "above max_runtime"),
        ("constraint: a, extra: -C b", "constraint is given twice"),
        ("extra: --nice='5", "extra: no closing quotation"),
    ],
)
def test_contradictions_are_refused(text, expected):
    with pytest.raises(InputError, match=f"study.yaml:1: slurm: .*{expected}"):
        slurm_of(text)
