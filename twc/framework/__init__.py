"""twc as an xDSL framework: its context, IR as text and as an object, and the pass manager."""
