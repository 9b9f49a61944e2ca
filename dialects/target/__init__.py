"""The machine that a program is compiled for, and the file that describes it."""
