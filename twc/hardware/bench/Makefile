# make VECTORS=folder [WAVES=1] [OPTIONS="--stalls 1"] builds the bench and checks a folder of `twc vectors`.

BUILD := build$(if $(WAVES),-waves)

.PHONY: check clean

check: $(BUILD)/bench
	$(BUILD)/bench "$(VECTORS)" $(if $(WAVES),--waves waves.vcd) $(OPTIONS)

$(BUILD)/bench: ../twc_machine.v verilator.flags main.cpp $(wildcard *.h)
	verilator -f verilator.flags $(if $(WAVES),--trace) --exe --build -j 0 -CFLAGS -std=c++17 \
		--Mdir $(BUILD) -o bench ../twc_machine.v ../bench/main.cpp

clean:
	rm -rf build build-waves waves.vcd
