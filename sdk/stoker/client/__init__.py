"""The way from a user's process to the cluster."""

from stoker.client.cluster import Cluster
from stoker.client.discovery import default_directory, find_layout, login_directory
from stoker.client.patience import PATIENCE_VARIABLE, patience_of

__all__ = ["PATIENCE_VARIABLE", "Cluster", "default_directory", "find_layout", "login_directory", "patience_of"]
