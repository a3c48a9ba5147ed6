# Reruns TensorFlow scripts across settings, and explains their gradients. See config/README.md.


include: "workflow/rules/common.smk"


rule all:
    input:
        jobs.finished_diagnoses,  # So that the same command makes up for a lost job.
        folder.report,


include: "workflow/rules/plan.smk"
include: "workflow/rules/run.smk"
include: "workflow/rules/diagnose.smk"
include: "workflow/rules/aggregate.smk"
include: "workflow/rules/report.smk"


onstart:
    ending.refuse_unless_accepted(study)
    snakemake_jobs.outlast_a_busy_cluster(workflow)


onsuccess:
    ending.summarise_at_exit(folder)


onerror:
    ending.report_what_finished(folder, jobs.plans())
