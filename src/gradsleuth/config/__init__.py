"""What users write: configs, scenarios, scripts and notebooks, read into checked models."""
