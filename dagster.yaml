# Dagster's instance settings. `dagster dev` reads this file in the checkout. Each workspace gets a
# copy in its dagster/ directory on its first run.

# Stores user errors without a stack trace, and keeps telemetry off. ghostfleet enforces this
# setting and the next one, even if they are edited.
instance_class:
  module: ghostfleet.instance
  class: Instance

telemetry:
  enabled: false

nux:
  enabled: false

# A failed gate must not be retried until it passes by chance.
run_retries:
  enabled: false

run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 30

# Runs are not limited here. The workspace lock serializes them, and the operating system releases
# it when a run is killed. A run queue with a limit of one would wait for a killed run forever.
concurrency:
  pools:
    default_limit: 1
    # Lets a run start while a killed run still holds the `gpu` slot, so that it can free the slot.
    op_granularity_run_buffer: 2

run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1
