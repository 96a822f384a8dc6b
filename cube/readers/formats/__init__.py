"""Files that are not delimited text, and the exports of other tools."""

import streamcube.reduction  # noqa: F401 (says where kernels are cached)
