"""From a request, the rules and the beliefs to a decision."""
