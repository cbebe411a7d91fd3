"""Explaining a job. `answer.explain` is the way in; nothing here changes the cluster."""
