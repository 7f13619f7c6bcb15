"""The figures of a recording, comparisons and gates."""
