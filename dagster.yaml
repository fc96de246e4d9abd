# With DAGSTER_HOME unset, this lets `dagster dev` in the checkout see the runs of `thawline run`.
storage:
  sqlite:
    base_dir: .thawline/dagster
telemetry:
  enabled: false
