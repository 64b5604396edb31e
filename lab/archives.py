"""Opens and rewrites backup archives with age and tar alone, as someone without this collection would."""

from __future__ import annotations

import hashlib
import json
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from lab import programs
from lab.host import run


class Identity:
    """An age identity file, and its public key."""

    def __init__(self, file: Path) -> None:
        self.file = file
        run(programs.age() / "age-keygen", "--output", file)
        self.recipient = run(programs.age() / "age-keygen", "-y", file).strip()

    def unpack(self, archive: Path, folder: Path) -> Path:
        script = 'set -o pipefail; "$0" -d -i "$1" "$2" | tar -x -C "$3"'
        folder.mkdir(exist_ok=True)
        run("bash", "-c", script, programs.age() / "age", self.file, archive, folder)
        return folder

    def seal(self, tar: Path, target: Path) -> Path:
        command = [programs.age() / "age", "--recipient", self.recipient, "--output", target, tar]
        subprocess.run(list(map(str, command)), check=True, timeout=120)
        return target

    def rewritten(
        self,
        archive: Path,
        change: Callable[[Path], object] = lambda _folder: None,
        *,
        lists_the_change: bool = True,
        more: tarfile.TarInfo | None = None,
    ) -> Path:
        """Returns a copy of the archive. `change` gets the unpacked folder, and `more` is a further, empty member."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = self.unpack(archive, Path(scratch, "unpacked"))
            change(folder)
            files = {str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()}
            listing = files.pop("contents.json")
            if lists_the_change:
                digests = {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()}
                listing.write_text(json.dumps(json.loads(listing.read_text()) | {"sha256": digests}))
            with tarfile.open(Path(scratch, "clear.tar"), "w") as tar:
                if more:
                    tar.addfile(more)
                for name, file in (*files.items(), (listing.name, listing)):
                    tar.add(file, name)
            return self.seal(Path(scratch, "clear.tar"), archive.with_name(f"rewritten-{Path(scratch).name}.tar.age"))


def edit_contents(folder: Path, change: Callable[[dict[str, object]], object]) -> None:
    contents = json.loads((folder / "contents.json").read_text())
    change(contents)
    (folder / "contents.json").write_text(json.dumps(contents))
