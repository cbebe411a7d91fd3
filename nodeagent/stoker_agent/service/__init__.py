"""The Tasks service: a job's owner reaches its steps, its shells and its files on this node."""

from stoker_agent.service.server import is_loopback, serve_tasks

__all__ = ["is_loopback", "serve_tasks"]
