"""What `warmfront check` looks at. Each check yields verdicts, and each bad verdict has its remedy."""
