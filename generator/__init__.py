"""The `mcpgen` command: reads `spec/`, writes `generated/` and scaffolds projects."""
