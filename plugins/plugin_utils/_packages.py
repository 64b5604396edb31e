"""Each distribution's names for the libraries that the modules need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..module_utils._codes import Code
from ..module_utils._findings import problem

_OLDEST = 9
_SYSTEM_PYTHON_OF_RED_HAT = {"8": 6, "9": 9, "10": 12}


def packages_for(facts: Mapping[str, Any]) -> list[str]:
    family, python, minor = facts["os_family"], facts["python"]["executable"], int(facts["python"]["version"]["minor"])
    if minor < _OLDEST:
        fix = "Install a newer Python, and set ansible_python_interpreter to it."
        raise problem(Code.MISSING_LIBRARY, python, f"It is Python 3.{minor}, and the modules need 3.{_OLDEST}.", fix)
    if not python.startswith(("/usr/bin/", "/bin/", "/usr/libexec/")) or family not in ("Debian", "RedHat", "Suse"):
        message = f"No package of this distribution ({family}) is known to serve it."
        raise problem(Code.MISSING_LIBRARY, python, message, f"Run {python} -m pip install cryptography PyYAML.")
    if family == "Debian":
        return ["python3-cryptography", "python3-yaml"]
    if family == "Suse":
        return [f"python3{minor}-cryptography", f"python3{minor}-PyYAML"]
    is_systems = _SYSTEM_PYTHON_OF_RED_HAT.get(str(facts["distribution_major_version"]), minor) == minor
    prefix = "python3" if is_systems else "python39" if minor == _OLDEST else f"python3.{minor}"
    return [f"{prefix}-cryptography", f"{prefix}-pyyaml"]
