"""A workflow as an agent, for both APIs. One session of the agent is one session of the workflow."""
