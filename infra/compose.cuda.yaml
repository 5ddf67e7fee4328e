# Added to compose.yaml, this gives the cluster one worker, on the host's first GPU.
services:
  worker:
    build: {target: cuda}
    deploy:
      replicas: 1
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
