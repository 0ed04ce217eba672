"""`@workflow` and `@step`. The function is the one executor of a graph, and its steps are that executor's."""
