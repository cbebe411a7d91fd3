"""Moving files to and from the cluster's artifact store: snapshots on their way up, and results on their way down."""
