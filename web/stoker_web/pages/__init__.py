"""Each module serves its pages as it is imported."""
