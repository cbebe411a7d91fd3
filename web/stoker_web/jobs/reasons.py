"""Why a job waits, in a few words that need no knowledge of Slurm. Its page has the whole answer."""

from stoker_protos.job_pb2 import Job

# By the start of Slurm's word. The first that fits counts.
_WORDS = {
    ("Resources",): "waits for room",
    ("Priority",): "behind other jobs",
    ("JobHeldAdmin",): "held by an admin",
    ("JobHeld",): "held",
    ("BeginTime",): "not due yet",
    ("DependencyNeverSatisfied",): "depends on a job in vain",
    ("Dependency",): "waits for another job",
    ("JobArrayTaskLimit",): "waits for its other tasks",
    ("Licenses",): "waits for a licence",
    ("ReqNodeNotAvail",): "its nodes are unavailable",
    ("ReservationDeleted",): "its reservation is gone",
    ("Reservation",): "waits for its reservation",
    ("Partition",): "its partition cannot run it",
    ("PoolGrowing",): "nodes are starting",
    ("PoolTrouble",): "nodes fail to start",
    ("Assoc", "QOS", "Max", "Pool"): "at a limit",
}


def reason_of(job: Job) -> str:
    return next((words for starts, words in _WORDS.items() if job.reason.startswith(starts)), job.reason)
