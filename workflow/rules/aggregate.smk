rule aggregate:
    """Turn runs and diagnoses into findings and the table of runs."""
    input:
        plans=jobs.plans,
        diagnoses=jobs.finished_diagnoses,
    output:
        findings=report(folder.findings, category="Results"),
        runs=report(folder.runs, category="Results"),
        details=folder.details,
    log:
        folder.data / "aggregate.log",
    localrule: True
    params:
        stage=stage("aggregate"),
        folder=lambda wildcards: str(folder.root),
        code=lambda wildcards: code.digest("aggregation", "advice.yaml"),
    shell:
        "printf '%s\\0' {input.plans:q} | {params.stage} {params.folder:q} 2> {log:q}"
