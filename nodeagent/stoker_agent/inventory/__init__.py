"""What this machine has to offer: processors, memory and GPUs."""

from stoker_agent.inventory.machine import Machine

__all__ = ["Machine"]
