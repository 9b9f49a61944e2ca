"""What the importer knows of ATen: its types, its schemas, and which operators it decomposes."""
