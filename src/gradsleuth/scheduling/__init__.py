"""Turns a config into runs and Snakemake jobs, and decides which stored results are still valid."""
