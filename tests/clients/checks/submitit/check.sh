# submitit: one job, an array, tasks on two nodes, an exception, a cancel, and two kinds of requeue.
timeout 100 python check.py
