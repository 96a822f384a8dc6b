"""Hierarchies, difference trees and synopses: arrays in, arrays out."""
