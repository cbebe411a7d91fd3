# dask-jobqueue: a SLURMCluster grows to two workers, computes, shrinks to one, and closes.
timeout 100 python check.py
