"""Lets a test run's plays share the modules that Ansible has packed. Packing one takes longer than running it."""

import os

from ansible import constants
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "packed_once"

    def v2_playbook_on_start(self, playbook):
        if shared := os.environ["TEST_PACKED_MODULES"]:
            os.symlink(shared, f"{constants.DEFAULT_LOCAL_TMP}/ansiballz_cache")
