"""Who gets the GPUs: accounts, what they have used, and the priorities, limits and preemption that follow."""
