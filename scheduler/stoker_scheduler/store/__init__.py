"""The controller's SQLite database: commit a batch, load what is live, search what is over."""
