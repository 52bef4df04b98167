"""The state and the compiled ask-and-tell loop that all policies share."""
