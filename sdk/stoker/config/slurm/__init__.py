"""Turning slurm.conf, and the files around it, into our configuration."""

from stoker.config.slurm.convert import Conversion, convert

__all__ = ["Conversion", "convert"]
