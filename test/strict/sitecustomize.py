"""With this folder on PYTHONPATH, every process that chooses a device gets the strict one."""

import importlib.abc
import importlib.util
import sys


class AfterDevices(importlib.abc.MetaPathFinder):
    """Waits for Ballast to import torch, which most of its commands never do."""

    def find_spec(self, name, path, target=None):
        if name != "ballast.system.devices":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            importlib.import_module("strict_device").install(module)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, AfterDevices())
