"""The asyncio host: tasks, event streams and cancellation."""
