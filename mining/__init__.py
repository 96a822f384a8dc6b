"""Miners: array kernels, and the plans that cut them into tasks."""
