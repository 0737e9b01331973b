# Dagster's code location. GHOSTFLEET_WORKSPACE names the fleet's folder; unset, it is the demo.
load_from:
  - python_module:
      module_name: ghostfleet.definitions
      location_name: ghostfleet
