"""An `Explanation` as text and as JSON, and the words and figures that it shares with `seff`."""
