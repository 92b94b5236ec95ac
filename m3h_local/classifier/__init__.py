"""Fits a run, and applies one."""
