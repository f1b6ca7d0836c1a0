# docker compose -f compose.yaml -f compose.gpu.yaml up --build. The host needs NVIDIA's container toolkit.
services:
  warmfront:
    build:
      args: {EXTRA: gpu}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
