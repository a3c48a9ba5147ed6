rule render:
    """Render the report. A change to its templates reruns this rule alone."""
    input:
        rules.aggregate.output,
    output:
        report(folder.report, category="Report"),
    log:
        folder.data / "report.log",
    localrule: True
    params:
        stage=stage("report"),
        folder=lambda wildcards: str(folder.root),
        code=lambda wildcards: code.digest("report"),
    shell:
        "{params.stage} {params.folder:q} 2> {log:q}"
