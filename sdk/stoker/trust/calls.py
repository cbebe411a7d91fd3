"""Who may make each call of each service. A call that is not in this table is not served."""

from dataclasses import dataclass
from enum import Enum, auto

from stoker_protos.access_pb2 import ADMIN, OPERATOR, USER, Role


class Proof(Enum):
    # A door's credential, or a token.
    IDENTITY = auto()
    # The request carries its own, such as an invitation.
    IN_REQUEST = auto()
    # The certificate of the node that calls.
    CERTIFICATE = auto()
    # A permit for one job on the node that is called, which its owner or an admin has had from the controller.
    PERMIT = auto()
    # It tells only which controller leads.
    NONE = auto()


class Audit(Enum):
    NEVER = auto()
    # When an operator or an admin calls.
    PRIVILEGED = auto()
    # When an admin names another user's job.
    FOREIGN_JOB = auto()


class Load(Enum):
    """What a call counts as, in the limits on one user."""

    BRIEF = auto()
    # Its work grows with the request, the queue, the cluster or the history.
    LISTING = auto()
    # It may stay open for as long as a job lasts, and does little meanwhile.
    WAIT = auto()
    TRANSFER = auto()


@dataclass(frozen=True)
class Rule:
    proof: Proof = Proof.IDENTITY
    role: Role.ValueType = USER
    audit: Audit = Audit.NEVER
    load: Load = Load.BRIEF


LOOKS = Rule()
LISTS = Rule(load=Load.LISTING)
WAITS = Rule(load=Load.WAIT)
# Whose jobs and tokens a caller may change, and whose jobs they may enter, is the core's to say.
CHANGES = Rule(audit=Audit.PRIVILEGED)
ENTERS = Rule(audit=Audit.FOREIGN_JOB)
ENTERS_AND_WAITS = Rule(audit=Audit.FOREIGN_JOB, load=Load.WAIT)
OPERATES = Rule(role=OPERATOR, audit=Audit.PRIVILEGED)
ADMINISTERS = Rule(role=ADMIN, audit=Audit.PRIVILEGED)
INSPECTS = Rule(role=ADMIN, load=Load.LISTING)
PROVES_ITSELF = Rule(Proof.IN_REQUEST)
FROM_NODE = Rule(Proof.CERTIFICATE)
WITH_PERMIT = Rule(Proof.PERMIT)
TRANSFERS = Rule(Proof.PERMIT, load=Load.TRANSFER)

CALLS: dict[str, dict[str, Rule]] = {
    "Controller": {
        "Submit": LOOKS,
        "SubmitMany": Rule(load=Load.LISTING),
        "ListJobs": LISTS,
        "AwaitJob": WAITS,
        "ControlJobs": CHANGES,
        "GetScript": ENTERS,
        "GetEvents": ENTERS,
        "Explain": Rule(audit=Audit.FOREIGN_JOB, load=Load.LISTING),
        "StartStep": ENTERS_AND_WAITS,
        "AccessJob": ENTERS,
        "ReportRun": Rule(load=Load.WAIT),
        "ListRuns": LISTS,
        "ListExperiments": LISTS,
        "ChangeExperiment": CHANGES,
        "ListMachines": LISTS,
        "DescribeCluster": LISTS,
        "UpdateNodes": OPERATES,
        "UpdatePartition": ADMINISTERS,
        "SaveReservation": OPERATES,
        "DeleteReservation": OPERATES,
        "ListPools": LISTS,
        "ChangePool": ADMINISTERS,
        "GetAccounts": LISTS,
        "ChangeAccounts": OPERATES,
        "GetStandings": LISTS,
        "ReportUsage": LISTS,
        "ListUsers": LOOKS,
        "AddUsers": ADMINISTERS,
        "RemoveUsers": ADMINISTERS,
        "CreateToken": CHANGES,
        "ListTokens": LISTS,
        "RevokeTokens": CHANGES,
        "SignIn": PROVES_ITSELF,
        "ReadAudit": INSPECTS,
        "Invite": ADMINISTERS,
        "Join": PROVES_ITSELF,
        "RevokeNodes": ADMINISTERS,
        "Reconfigure": ADMINISTERS,
    },
    "Artifacts": dict.fromkeys(("Offer", "Put", "Keep", "Get", "DescribeSpace", "Drop"), Rule(load=Load.TRANSFER)),
    "Nodes": {
        "Connect": FROM_NODE,
        "Renew": FROM_NODE,
    },
    "Leadership": {
        "Watch": Rule(Proof.NONE),
    },
    "Relocation": {
        "Relocate": PROVES_ITSELF,
    },
    "Tasks": {
        "Attach": WITH_PERMIT,
        "OpenShell": WITH_PERMIT,
        "CloseShell": WITH_PERMIT,
        "ReadFile": TRANSFERS,
        "WriteFile": TRANSFERS,
        "ReadTree": TRANSFERS,
        "ListResults": TRANSFERS,
        "Forward": WITH_PERMIT,
        "DumpStacks": WITH_PERMIT,
        "MeasureSteps": WITH_PERMIT,
    },
}
