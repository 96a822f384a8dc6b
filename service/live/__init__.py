"""Readings that arrive continuously, from agents or a watched folder."""

import streamcube.reduction  # noqa: F401 (says where kernels are cached)
