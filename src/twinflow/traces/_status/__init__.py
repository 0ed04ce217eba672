"""The state of each session, executor and message. `explain`, `stats`, `view` and the tree of `run` all ask here."""
