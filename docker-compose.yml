# `docker compose up` trains the quick start. docs/guides/docker.md lists the variables, which may also be
# set in a file named .env.

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  NATS_USER: reroll
  NATS_PASSWORD_FILE: /passwords/nats
  # reroll trusts every file in it, REROLL_CA_BUNDLE included.
  SSL_CERT_DIR: /etc/ssl/certs

x-volumes:
  - &ca ${REROLL_CA_BUNDLE:-./ops/docker/empty}:/etc/ssl/certs/reroll-extra.pem:ro
  - &configs ${REROLL_CONFIGS:-./configs}:/work/configs:ro
  - &data ${REROLL_DATA:-./configs/data}:/work/data:ro
  - &models ${REROLL_MODELS:-models}:/models
  - &passwords passwords:/passwords:ro
  - &runs ${REROLL_RUNS:-runs}:/work/output

x-build: &build
  context: .
  args:
    REROLL_RUST_IMAGE:
    REROLL_DEBIAN_IMAGE:
    EXTRA_CA: ${REROLL_BUILD_CA:-}
    PYTHON_PACKAGES: ${REROLL_PYTHON_PACKAGES:-}

# One service builds each image, and the others use it.
x-worker: &worker
  <<: *hardened
  image: ${REROLL_IMAGE:-reroll}:light
  pull_policy: never
  user: ${REROLL_USER:-1000:1000}
  environment: *environment
  volumes: [*passwords]
  env_file: ${REROLL_ENV_FILE:-./ops/docker/empty}
  depends_on:
    nats: {condition: service_healthy}

x-model-worker: &model-worker
  <<: *worker
  image: ${REROLL_IMAGE:-reroll}:full
  volumes: [*ca, *configs, *data, *models, *passwords, *runs]

# Graders run what a model wrote, so they see no run, data or model.
x-grader: &grader
  <<: *worker
  volumes: [*ca, *passwords]
  security_opt:
    - no-new-privileges:true
    - seccomp=ops/docker/seccomp.json
    - apparmor=${REROLL_APPARMOR:-docker-default}

services:
  nats:
    <<: *hardened
    image: ${REROLL_NATS_IMAGE:-nats:2.10.29-alpine}
    user: "65534:65534"
    command: sh /etc/nats/start
    environment:
      NATS_PASSWORD:
    volumes:
      - ./ops/docker/nats.conf:/etc/nats/reroll.conf:ro
      - ./ops/docker/start-nats:/etc/nats/start:ro
      - passwords:/passwords
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 3s
      retries: 10

  coordinator:
    <<: *model-worker
    build: {<<: *build, target: full}
    command: >-
      run ${REROLL_CONFIG:-configs/quickstart.yaml}
      output_dir=output/${REROLL_RUN:-quickstart} ${REROLL_OVERRIDES:-}
      --services coordinator --nats nats://nats:4222 --metrics 0.0.0.0:9100
    environment:
      <<: *environment
      HF_TOKEN:
      HF_ENDPOINT:
      HF_HUB_OFFLINE:
      HF_HUB_DOWNLOAD_TIMEOUT:
    # A finished or stopped run ends with status 0, and stays down.
    restart: on-failure:8

  sampler:
    <<: *model-worker
    image: ${REROLL_IMAGE:-reroll}:light
    command: serve sampler --nats nats://nats:4222 --metrics 0.0.0.0:9100

  rollout:
    <<: *model-worker
    command: serve rollout --nats nats://nats:4222 --metrics 0.0.0.0:9100

  # Each replica serves every domain.
  reward:
    <<: *grader
    build: {<<: *build, target: light}
    command: serve reward --nats nats://nats:4222 --metrics 0.0.0.0:9100

  # More graders for one domain: --scale reward-domain=N.
  reward-domain:
    <<: *grader
    command: >-
      serve reward --domain ${REROLL_DOMAIN:-arithmetic}
      --nats nats://nats:4222 --metrics 0.0.0.0:9100
    deploy: {replicas: 0}

  # Plays an agentic run's episodes, and idles in any other. The Python tool runs the model's code.
  environment:
    <<: *grader
    command: serve environment --nats nats://nats:4222 --metrics 0.0.0.0:9100

  advantage:
    <<: *worker
    command: serve advantage --nats nats://nats:4222 --metrics 0.0.0.0:9100

  trainer:
    <<: *model-worker
    command: serve trainer --nats nats://nats:4222 --metrics 0.0.0.0:9100

  dashboard:
    <<: *hardened
    image: ${REROLL_IMAGE:-reroll}:light
    pull_policy: never
    user: ${REROLL_USER:-1000:1000}
    command: >-
      view output/${REROLL_RUN:-quickstart} --wait --listen 0.0.0.0:8080 --metrics 0.0.0.0:9100
    volumes:
      - *configs
      - *data
      - ${REROLL_MODELS:-models}:/models:ro
      - ${REROLL_RUNS:-runs}:/work/output:ro
    ports: ["127.0.0.1:${REROLL_DASHBOARD_PORT:-8080}:8080"]

  prometheus:
    <<: *hardened
    image: ${REROLL_PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    volumes:
      - ./ops/monitoring:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${REROLL_PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  grafana:
    <<: *hardened
    image: ${REROLL_GRAFANA_IMAGE:-grafana/grafana:12.1.1}
    profiles: [grafana]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GRAFANA_PASSWORD:
    # Looking needs no login, so without a password of the user's the admin gets one that nobody knows.
    entrypoint:
      - sh
      - -c
      - GF_SECURITY_ADMIN_PASSWORD=$${GRAFANA_PASSWORD:-$$(head -c 24 /dev/urandom | base64)} exec /run.sh
    volumes:
      - ./ops/monitoring/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:${REROLL_GRAFANA_PORT:-3000}:3000"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s

volumes:
  # In memory, and writable by NATS alone.
  passwords:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=1m,uid=65534,mode=755"}
  runs:
  models:
  prometheus:
  grafana:
