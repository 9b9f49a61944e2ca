"""What a profile or a sweep is written as: pages, traces and CSV."""
