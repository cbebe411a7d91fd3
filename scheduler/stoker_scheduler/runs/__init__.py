"""The records of runs. They take no part in scheduling, so they are kept and searched beside the core."""
