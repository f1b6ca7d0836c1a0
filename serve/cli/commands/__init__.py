"""Each command's options and what it prints. `--help` imports all of these, so heavy imports wait in the bodies."""
