# Three nodes on one machine. See docs/deploy.md.
name: quorlog

x-node: &node
  build: { context: .., dockerfile: packaging/Dockerfile }
  restart: unless-stopped
  ulimits: { nofile: 65536 }
  environment:
    QUORLOG_ROOT_TOKEN: ${QUORLOG_ROOT_TOKEN:?set it to a secret of at least 16 characters}
    # For the command line inside a container.
    QUORLOG_TOKEN: ${QUORLOG_ROOT_TOKEN:?}
    QUORLOG_PEERS: n1=n1:8125,n2=n2:8125,n3=n3:8125
    QUORLOG_PEER_LISTEN: 0.0.0.0:8125
    # Peers speak without TLS, on a port that is not published. Clients still need a token.
    QUORLOG_ALLOW_ANONYMOUS: "true"
  healthcheck:
    test: [CMD, quorlog, log, show, default, --timeout, 3s]
    interval: 10s

services:
  n1:
    <<: *node
    command: [serve, --name=n1, --advertise=localhost:8101]
    ports: ["127.0.0.1:8101:8124"]
    volumes: ["n1:/var/lib/quorlog"]
  n2:
    <<: *node
    command: [serve, --name=n2, --advertise=localhost:8102]
    ports: ["127.0.0.1:8102:8124"]
    volumes: ["n2:/var/lib/quorlog"]
  n3:
    <<: *node
    command: [serve, --name=n3, --advertise=localhost:8103]
    ports: ["127.0.0.1:8103:8124"]
    volumes: ["n3:/var/lib/quorlog"]

volumes: { n1: {}, n2: {}, n3: {} }
