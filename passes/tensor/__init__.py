"""From named tensor ops to a few structured ones."""
