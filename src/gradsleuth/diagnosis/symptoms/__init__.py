"""A module for each symptom of `advice.yaml`, under its name. `mismatch` also finds `rounding`.

Each has `find(subject, ledger)`, which yields findings. It must tell the ledger which gradient calls it has
checked: all others end as not checked, and so does everything if it raises.
"""
