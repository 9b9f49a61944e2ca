// Works out from the trace port what each kernel did.
#pragma once

#include <ostream>
#include <map>
#include <set>
#include <utility>

#include "board.h"

// A kernel's cycles go from when everything before it is done to when everything up to its Return is.
class Meter {
  public:
    std::vector<uint16_t> codes;  // of the opcode at each position
    std::set<int64_t> kernel_calls;
    uint64_t resolution = 0;  // of the timeline; 0 for none
    uint64_t opcodes = 0, position = 0, cycle = 0;

    void sample(const Board& board) {
        const Vtwc_machine& top = board.top;
        if (!top.trace_running) return;
        size_t issuing = parts_.size() - 1;
        // A unit works for the part that its oldest unfinished opcode belongs to.
        std::array<size_t, UNITS> oldest;
        oldest.fill(issuing);
        for (unsigned kind = 0; kind < KINDS; kind++) {
            std::deque<size_t>& queue = unfinished_[kind];
            if (top.trace_queued >> kind & 1) queue.push_back(issuing);
            if (queue.empty()) continue;
            oldest[UNIT_OF_KIND[kind]] = std::min(oldest[UNIT_OF_KIND[kind]], queue.front());
            if (top.trace_done >> kind & 1) parts_[queue.front()].end = cycle + 1, queue.pop_front();
        }
        for (unsigned unit = 0; unit < UNITS; unit++)
            if (top.trace_busy >> unit & 1) parts_[oldest[unit]].busy[unit]++, note(unit, cycle, cycle + 1, oldest[unit]);
        Part& moving = parts_[oldest[DMA_UNIT]];
        moving.bytes_read += board.memory.bytes_read;
        moving.flash_bytes_read += board.memory.flash_bytes_read;
        moving.bytes_written += board.memory.bytes_written;
        if (top.trace_issued) issue(top.trace_position);
        cycle++;
    }

    // As members of a JSON object.
    void print(std::ostream& out) {
        parts_.back().end = cycle;
        uint64_t start = 0;
        out << "\"parts\": [";
        for (size_t index = 0; index < parts_.size(); index++) {
            const Part& part = parts_[index];
            uint64_t end = std::max(start, part.end);
            out << (index ? ",\n" : "") << "{\"call\": " << part.call << ", \"calls\": " << part.calls
                << ", \"cycles\": " << end - start << ", \"read\": " << part.bytes_read
                << ", \"flash_read\": " << part.flash_bytes_read << ", \"written\": " << part.bytes_written
                << ", \"busy\": [";
            for (unsigned unit = 0; unit < UNITS; unit++) out << (unit ? ", " : "") << part.busy[unit];
            const char* comma = "";
            out << "], \"executed\": [";
            for (auto [at, count] : part.executed) out << std::exchange(comma, ", ") << "[" << at << ", " << count << "]";
            out << "]}";
            note(UNITS, start, end, index);
            start = end;
        }
        out << "],\n\"tracks\": [";
        for (unsigned track = 0; track <= UNITS; track++) {
            const char* comma = "";
            out << (track ? ",\n[" : "[");
            for (const Event& event : tracks_[track])
                out << std::exchange(comma, ", ") << "[" << event.start << ", " << event.end << ", " << event.busy
                    << ", " << event.part << "]";
            out << "]";
        }
        out << "]";
    }

  private:
    // The opcodes from one kernel's Return to the next's.
    struct Part {
        int64_t call = -1;
        uint64_t calls = 0, end = 0, bytes_read = 0, flash_bytes_read = 0, bytes_written = 0;
        std::array<uint64_t, UNITS> busy{};
        std::map<uint64_t, uint64_t> executed{};
    };
    struct Event {
        uint64_t start, end, busy, part;
    };

    std::vector<Part> parts_{1};
    std::array<std::deque<size_t>, KINDS> unfinished_;
    std::array<std::vector<Event>, UNITS + 1> tracks_;
    std::vector<int64_t> calls_;

    void issue(uint64_t at) {
        opcodes++, position = at;
        Part& part = parts_.back();
        part.executed[at]++, part.end = cycle + 1;
        uint16_t code = at < codes.size() ? codes[at] : 0;
        if (code == CALL_CODE) {
            calls_.push_back(at);
            if (kernel_calls.count(at)) part.call = at, part.calls++;
        } else if (code == RETURN_CODE && !calls_.empty()) {
            if (kernel_calls.count(calls_.back())) parts_.push_back(Part{part.call});
            calls_.pop_back();
        }
    }

    void note(int track, uint64_t start, uint64_t end, uint64_t part) {
        if (!resolution || start == end) return;
        std::vector<Event>& events = tracks_[track];
        bool is_old = events.empty() || start >= events.back().start + resolution;
        if (is_old && (events.empty() || start != events.back().end || part != events.back().part))
            events.push_back({start, end, 0, part});
        events.back().end = end, events.back().busy += end - start;
    }
};
