# Kafka, a worker and simulated customers: docker compose up --build
# From the host, Kafka is at localhost:9092, so `engine status` and `engine actions list` need no flags.
name: engine

x-engine: &engine
  build: .
  init: true
  environment: &connection
    ENGINE_BOOTSTRAP_SERVER: kafka:19092

services:
  kafka:
    image: apache/kafka:4.2.2
    ports:
      - 127.0.0.1:9092:9092
    environment:
      # Given any setting, the image drops its own defaults, so all that a lone node needs is here.
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  worker:
    <<: *engine
    command: [worker]
    environment:
      <<: *connection
      ENGINE_PREDICTORS: all # learn from the customers' attributes, as `engine demo` does
    restart: on-failure
    volumes:
      - worker:/data
    depends_on:
      kafka: { condition: service_healthy }

  traffic:
    <<: *engine
    command: [demo, --bootstrap-server, "kafka:19092", --traffic-only]
    depends_on: [worker]

volumes:
  kafka:
  worker:
