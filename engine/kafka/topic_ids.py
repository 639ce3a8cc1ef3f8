"""Reads a topic's id out of its description, and makes up for a leak in confluent-kafka."""

import ctypes
import sys

from confluent_kafka.admin import TopicDescription


def take_id(description: TopicDescription) -> str:
    """confluent-kafka 2.16 and 2.17 keep one reference too many to each id, so none is ever freed.

    A decider describes its topics before every batch, and would lose gigabytes a day. So the spare reference is
    dropped here, if it is there: the id then has one more than an object that only this function holds.
    """
    topic_id, only_here = vars(description).pop("topic_id"), object()
    if sys.getrefcount(topic_id) == sys.getrefcount(only_here) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(topic_id))
    return str(topic_id)
