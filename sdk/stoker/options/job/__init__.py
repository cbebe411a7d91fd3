"""The options of sbatch, srun and salloc, which share one table.

Each `parse_*` takes a command line with its variables, and gives `JobOptions` and the operands.
sbatch goes on to `stoker.directives.with_directives` once it has read its script.
"""

from stoker.options.job.commands import SALLOC, SBATCH, SRUN, parse_salloc, parse_sbatch, parse_srun
from stoker.options.job.settings import JobOptions

__all__ = ["SALLOC", "SBATCH", "SRUN", "JobOptions", "parse_salloc", "parse_sbatch", "parse_srun"]
