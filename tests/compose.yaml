# One etcd in a container, for the suites that inject no faults. See docs/testing.md.
services:
  etcd:
    build:
      dockerfile_inline: |
        FROM debian:bookworm-slim
        RUN apt-get update && apt-get install -y --no-install-recommends etcd-server etcd-client
    command:
      - etcd
      - --data-dir=/data/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://127.0.0.1:23790
    # Not etcd's usual port, which a real one may have.
    ports:
      - 127.0.0.1:23790:2379
    tmpfs:
      - /data
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 1s
      retries: 30
