"""Bridges between abreast's environments and those of Gymnasium and PettingZoo."""
