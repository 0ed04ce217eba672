# Prometheus alert rules for twinflow's metrics. The thresholds are a start: set your own.
groups:
  - name: twinflow
    rules:
      - alert: WorkflowRunsFail
        expr: >
          sum by (job, gen_ai_workflow_name) (rate(twinflow_runs_total{twinflow_nested="false", twinflow_outcome="failed"}[10m]))
          / sum by (job, gen_ai_workflow_name) (rate(twinflow_runs_total{twinflow_nested="false"}[10m])) > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.gen_ai_workflow_name }} fail."

      # A counter first appears at 1, which increase() does not see. The second half catches that.
      - alert: WorkflowJoinStalled
        expr: >
          sum by (job, gen_ai_workflow_name) (
            increase(twinflow_runs_total{twinflow_outcome="stalled"}[15m]) > 0
            or (twinflow_runs_total{twinflow_outcome="stalled"} unless twinflow_runs_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: "A run of {{ $labels.gen_ai_workflow_name }} ended with a half-filled join. See the log event join.stalled."

      - alert: WorkflowEdgeRaises
        expr: >
          sum by (job, gen_ai_workflow_name) (
            rate(twinflow_messages_routed_total{edge_group_delivery_status="exception"}[10m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "A condition on an edge of {{ $labels.gen_ai_workflow_name }} raises."

      - alert: WorkflowRunsAreSlow
        expr: >
          histogram_quantile(0.95,
            sum by (le, job, gen_ai_workflow_name) (rate(gen_ai_invoke_workflow_duration_seconds_bucket[10m]))
          ) > 60
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "One run in twenty of {{ $labels.gen_ai_workflow_name }} takes over {{ $value | humanizeDuration }}."

      - alert: WorkflowRequestsGoUnanswered
        expr: >
          sum by (job, gen_ai_workflow_name) (twinflow_requests_pending) > 0
          unless sum by (job, gen_ai_workflow_name) (increase(twinflow_request_wait_seconds_count[1h])) > 0
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} requests of {{ $labels.gen_ai_workflow_name }} wait, and none has been answered for hours."

      - alert: WorkflowCheckpointsAreSlow
        expr: >
          histogram_quantile(0.95,
            sum by (le, job, gen_ai_workflow_name) (rate(twinflow_checkpoint_duration_seconds_bucket[10m]))
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Saving a checkpoint of {{ $labels.gen_ai_workflow_name }} can take {{ $value | humanizeDuration }}."
