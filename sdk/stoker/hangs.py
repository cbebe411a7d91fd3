"""The words for what becomes of a job that hangs, in --on-hang and in a partition's on_hang."""

from stoker_protos.job_pb2 import HANG_CANCEL, HANG_FLAG, HANG_IGNORE, HANG_REQUEUE

HANG_ACTIONS = {"flag": HANG_FLAG, "cancel": HANG_CANCEL, "requeue": HANG_REQUEUE, "ignore": HANG_IGNORE}
