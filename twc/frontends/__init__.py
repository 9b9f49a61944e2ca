"""The importers, which turn other frameworks' models into tensor IR."""
