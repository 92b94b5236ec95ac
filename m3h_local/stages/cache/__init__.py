"""Runs each stage as a cached `datasets` map."""
