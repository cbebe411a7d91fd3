"""Charts and reports as HTML, for `stoker view`, `stoker compare` and the console alike."""
