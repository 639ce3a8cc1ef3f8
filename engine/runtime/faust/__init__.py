"""Runs agents on Faust, a batch at a time. Every override of Faust and aiokafka is in this package."""
