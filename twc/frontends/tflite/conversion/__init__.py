"""The walk that turns subgraphs into Tensor Lang, and the table of operators that it uses."""
