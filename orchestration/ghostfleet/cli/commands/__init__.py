"""The commands, by topic. Each parses its options, calls `ghostfleet.api` and prints."""
