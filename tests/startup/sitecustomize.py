"""Keeps the bytecode of what Python imports from a zip, found again by the source's own hash.

Ansible ships each module as a zip of sources, and compiling those takes most of a module's run.
"""

import _imp
import gc
import importlib.util
import marshal
import os
import zipimport

_FOLDER = os.environ["TEST_BYTECODE_FOLDER"]
_compile = zipimport._compile_source


def _compile_once(path, source):
    saved = f"{_FOLDER}/{importlib.util.source_hash(source).hex()}"
    try:
        with open(saved, "rb") as file:
            code = marshal.loads(file.read())
    except FileNotFoundError:
        code, partial = _compile(path, source), f"{saved}.{os.urandom(8).hex()}"
        with open(partial, "wb") as file:
            marshal.dump(code, file)
        os.replace(partial, saved)
    _imp._fix_co_filename(code, path)
    return code


zipimport._compile_source = _compile_once
gc.set_threshold(100_000)  # importing makes many objects, and no garbage
