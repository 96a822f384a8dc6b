"""Miners: array kernels, and the plans that cut them into tasks."""

import streamcube.reduction  # noqa: F401 (says where kernels are cached)
