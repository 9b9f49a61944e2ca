"""The languages: their ops, what the ops mean, and their Python builders."""
