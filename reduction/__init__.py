"""Hierarchies, difference trees and synopses: arrays in, arrays out."""

from streamcube.reduction import compiling  # noqa: F401 (before any kernel is declared)
