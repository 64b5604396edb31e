"""Makes a packed module start sooner. Hosts get source in a zip, so compiling it is most of a short run."""

from __future__ import annotations

import gc
import os
import sys
import zipimport

_FOLDER = os.path.dirname(__file__)


class _Importer(zipimport.zipimporter):
    def get_filename(self, fullname: str) -> str:
        """Python's own compiles the whole file to learn its name, and then once more to import it."""
        path = os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2])
        return os.path.join(path, "__init__.py") if self.is_package(fullname) else f"{path}.py"


def _importer_for(path: str) -> _Importer:
    if not path.startswith(_FOLDER):
        raise ImportError(path)
    return _Importer(path)


def finish() -> None:
    """Keeps the collector, and the exit, from walking what has been imported."""
    gc.freeze()
    gc.enable()


if isinstance(sys.modules[__name__].__loader__, zipimport.zipimporter):
    sys.path_hooks.insert(0, _importer_for)
    sys.path_importer_cache.pop(_FOLDER, None)
    gc.disable()  # imports leave no garbage, yet would start hundreds of collections
