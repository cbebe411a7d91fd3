"""A program's metrics: `writer` is for the program, and `follower` reads them from its files as they grow."""
