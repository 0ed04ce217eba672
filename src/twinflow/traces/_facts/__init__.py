"""Works out from spans of any profile what happened: sessions, runs, handlings, messages and routings."""
