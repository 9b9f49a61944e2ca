// The machine with its clock and its memory, and a processor's way to its registers.
#pragma once

#include <functional>
#include <memory>

#include "memory.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

class Board {
  public:
    Vtwc_machine top;
    Memory memory;
    uint64_t now = 0;
    std::function<void()> before_edge;

    explicit Board(VerilatedContext& context) : top(&context) {}

    ~Board() { top.final(); }

    // A cycle takes 2 units of the waveform's time.
    void record_waves(const std::string& path) {
#if VM_TRACE
        waves_ = std::make_unique<VerilatedVcdC>();
        top.trace(waves_.get(), 99);
        waves_->open(path.c_str());
        if (!waves_->isOpen()) throw std::runtime_error("cannot write " + path);
#else
        throw std::runtime_error("this bench was built without waves: build it with WAVES=1");
#endif
    }

    void reset() {
        top.s_axi_awvalid = top.s_axi_wvalid = top.s_axi_arvalid = 0;
        top.s_axi_bready = top.s_axi_rready = 1;
        top.aresetn = 0;
        for (int cycle = 0; cycle < 4; cycle++) tick();
        top.aresetn = 1;
    }

    void tick() {
        memory.drive(top, now);
        set_clock(0);
        if (top.aresetn) memory.sample(top, now);
        if (before_edge) before_edge();
        set_clock(1);
        now++;
    }

    void write(uint32_t address, uint32_t value) {
        top.s_axi_awaddr = address, top.s_axi_wdata = value, top.s_axi_wstrb = 0xF;
        top.s_axi_awvalid = top.s_axi_wvalid = 1;
        for (uint64_t since = now; !top.s_axi_bvalid;) {
            bool takes_address = top.s_axi_awready, takes_data = top.s_axi_wready;
            wait(since);
            top.s_axi_awvalid &= !takes_address, top.s_axi_wvalid &= !takes_data;
        }
        if (top.s_axi_bresp) throw std::runtime_error("a write to register " + std::to_string(address) + " failed");
        tick();
    }

    uint32_t read(uint32_t address) {
        top.s_axi_araddr = address, top.s_axi_arvalid = 1;
        for (uint64_t since = now; !top.s_axi_rvalid;) {
            bool takes_address = top.s_axi_arready;
            wait(since);
            top.s_axi_arvalid &= !takes_address;
        }
        if (top.s_axi_rresp) throw std::runtime_error("a read of register " + std::to_string(address) + " failed");
        uint32_t value = top.s_axi_rdata;
        tick();
        return value;
    }

    void write64(uint32_t address, uint64_t value) { write(address, value), write(address + 4, value >> 32); }

    uint64_t read64(uint32_t address) {
        uint64_t low = read(address);
        return low | uint64_t{read(address + 4)} << 32;
    }

  private:
#if VM_TRACE
    std::unique_ptr<VerilatedVcdC> waves_;
#endif

    void set_clock(int level) {
        top.aclk = level;
        top.eval();
#if VM_TRACE
        if (waves_) waves_->dump(2 * now + level);
#endif
    }

    void wait(uint64_t since) {
        if (now > since + 100) throw std::runtime_error("the registers do not answer");
        tick();
    }
};
