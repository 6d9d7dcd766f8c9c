# Three etcd members, for the tests that inject no faults. They use the host's network, and listen on
# loopback only. `scripts/test --container` runs each `command` below, with free ports in the
# variables. It needs no compose tool: that of Debian 12's Podman cannot use the host's network.
x-member: &member
  image: ${MUSTER_TEST_IMAGE:?name an image that has /usr/local/bin/etcd}
  network_mode: host
  tmpfs: /data

services:
  etcd1:
    <<: *member
    command:
      - /usr/local/bin/etcd
      - --name=etcd1
      - --data-dir=/data/etcd
      - --listen-client-urls=http://127.0.0.1:${CLIENT1:-23791}
      - --advertise-client-urls=http://127.0.0.1:${CLIENT1:-23791}
      - --listen-peer-urls=http://127.0.0.1:${PEER1:-23801}
      - --initial-advertise-peer-urls=http://127.0.0.1:${PEER1:-23801}
      - --initial-cluster=etcd1=http://127.0.0.1:${PEER1:-23801},etcd2=http://127.0.0.1:${PEER2:-23802},etcd3=http://127.0.0.1:${PEER3:-23803}
  etcd2:
    <<: *member
    command:
      - /usr/local/bin/etcd
      - --name=etcd2
      - --data-dir=/data/etcd
      - --listen-client-urls=http://127.0.0.1:${CLIENT2:-23792}
      - --advertise-client-urls=http://127.0.0.1:${CLIENT2:-23792}
      - --listen-peer-urls=http://127.0.0.1:${PEER2:-23802}
      - --initial-advertise-peer-urls=http://127.0.0.1:${PEER2:-23802}
      - --initial-cluster=etcd1=http://127.0.0.1:${PEER1:-23801},etcd2=http://127.0.0.1:${PEER2:-23802},etcd3=http://127.0.0.1:${PEER3:-23803}
  etcd3:
    <<: *member
    command:
      - /usr/local/bin/etcd
      - --name=etcd3
      - --data-dir=/data/etcd
      - --listen-client-urls=http://127.0.0.1:${CLIENT3:-23793}
      - --advertise-client-urls=http://127.0.0.1:${CLIENT3:-23793}
      - --listen-peer-urls=http://127.0.0.1:${PEER3:-23803}
      - --initial-advertise-peer-urls=http://127.0.0.1:${PEER3:-23803}
      - --initial-cluster=etcd1=http://127.0.0.1:${PEER1:-23801},etcd2=http://127.0.0.1:${PEER2:-23802},etcd3=http://127.0.0.1:${PEER3:-23803}
