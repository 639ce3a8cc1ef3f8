"""Kafka through confluent-kafka: all but what the agents consume, which `engine.runtime` does."""
