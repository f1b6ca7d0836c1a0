"""Running an OpenAI batch file: what to send, sending it, and the output that makes it resumable."""
