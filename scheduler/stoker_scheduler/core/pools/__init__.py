"""Pools: partitions whose machines are started and stopped as they are needed."""
