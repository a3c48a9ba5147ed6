import ast

from gradsleuth.survey import inputs


def test_each_op_gets_a_script_with_a_line_for_each_gradient():
    for op, given in inputs.by_op().items():
        script = inputs.script_of(op)
        probes = inputs.probes_in(script)
        assert {probe.input for probe in probes} == set(given)
        assert all("lambda: []" not in inputs.case_of(script, probe) for probe in probes)
        ast.parse(script[script.index("\ncases = [") :], feature_version=(3, 7))


def test_a_reproducer_keeps_the_functions_that_it_uses_and_no_others():
    script = inputs.script_of("Xdivy")
    code = ast.parse(inputs.reproducer(script, inputs.probes_in(script)[0], "eager", "default"))
    harness, kept = (
        {node.name for node in tree.body if isinstance(node, ast.FunctionDef)} for tree in (ast.parse(script), code)
    )
    used = {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}
    assert kept == used & harness and "confirm" in kept and "main" not in kept
