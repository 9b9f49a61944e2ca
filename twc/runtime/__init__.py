"""A compiled Program, its file, and the Runtime that executes and profiles it."""
