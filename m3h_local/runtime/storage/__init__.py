"""Atomic writes, digests and manifests."""
