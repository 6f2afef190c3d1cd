"""Keeps a name where the nanopore recipes that `ballast new` has copied import it from."""

from ballast.system.installed import k2_is_installed

__all__ = ["k2_is_installed"]
