# Adds NVIDIA GPUs: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# Every container sees all of them, and the config's device_mapping says which a role takes.

x-gpus: &gpus
  image: ${REROLL_IMAGE:-reroll}:cuda
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  # It builds the image, and `eval` and `replay --weights` run in its container.
  coordinator:
    <<: *gpus
    build:
      args: {REROLL_CUDA: "1"}
  rollout: *gpus
  trainer: *gpus
