"""Run folders: their settings, checkpoints, logs and exports."""
