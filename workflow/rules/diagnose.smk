rule diagnose:
    """Look for each symptom in the runs of one environment and device, with the experiments that it asks for."""
    input:
        plan=jobs.pattern("plan.json"),
        runs=jobs.finished_runs,
    output:
        jobs.pattern("jobs/{place}/diagnosis.json"),
    log:
        jobs.pattern("logs/diagnose-{place}.log"),
    conda:
        jobs.conda_file
    threads: jobs.threads
    resources:
        **jobs.resources(),
    params:
        stage=stage("diagnose"),
        python=jobs.python,
        code=lambda wildcards: code.diagnosis(),
    shell:
        "exec {params.stage} within {input.plan:q} {wildcards.place} {params.python:q}"
        " {output:q} {threads} {resources.attempt} > {log:q} 2>&1"


rule diagnose_across:
    """Compare the places, doing the experiments that belong in this one. The first place goes last, so its output is the verdict."""
    input:
        plan=jobs.pattern("plan.json"),
        diagnoses=jobs.before_comparing,
    output:
        jobs.pattern("jobs/{place}/comparison.json"),
    log:
        jobs.pattern("logs/diagnose-across-{place}.log"),
    conda:
        jobs.conda_file
    threads: 1
    resources:
        **jobs.resources(),
    params:
        stage=stage("diagnose"),
        python=jobs.python,
        code=lambda wildcards: code.diagnosis(),
    shell:
        "exec {params.stage} across {input.plan:q} {wildcards.place} {params.python:q}"
        " {output:q} {threads} {resources.attempt} > {log:q} 2>&1"
