"""The engine that runs programs on the generated Verilog, under Verilator."""
