import ast

from gradsleuth.survey import inputs


def test_each_op_gets_a_script_with_a_line_for_each_gradient():
    for op, given in inputs.by_op().items():
        script = inputs.script_of(op)
        probes = inputs.probes_in(script)
        assert {probe.input for probe in probes} == set(given)
        assert all("lambda: []" not in inputs.case_of(script, probe) for probe in probes)
        ast.parse(script[script.index("\ncases = [") :], feature_version=(3, 7))
