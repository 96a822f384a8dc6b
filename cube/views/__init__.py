"""Plans views and computes their cells."""

import streamcube.reduction  # noqa: F401 (says where kernels are cached)
