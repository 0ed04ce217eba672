"""Each orchestration's decisions, once for both APIs: who speaks, what it is shown, and when to stop."""
