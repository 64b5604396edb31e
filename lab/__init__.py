"""A real highly available Kubernetes cluster on one Linux machine, sealed in namespaces."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
BUILD = PROJECT / "build"


class LabError(Exception):
    """The lab cannot do what was asked; the message says why."""
