// Reads a JSON file as a table from dotted paths, such as "segments.0.bytes", to the text of each value.
#pragma once

#include <cctype>
#include <map>
#include <stdexcept>
#include <string>

class Json {
  public:
    explicit Json(std::string text) : text_(std::move(text)) { value("", 0); }

    bool has(const std::string& path) const { return values_.count(path) != 0; }

    const std::string& text(const std::string& path) const {
        if (!has(path)) throw std::runtime_error("map.json has no " + path);
        return values_.at(path);
    }

    double real(const std::string& path) const { return std::stod(text(path)); }

    // Negative numbers wrap.
    uint64_t whole(const std::string& path) const {
        return text(path) == "true" ? 1 : text(path) == "false" ? 0 : std::stoull(text(path));
    }

    // The length of a list, or 0 if there is none.
    size_t length(const std::string& path) const { return has(path) ? whole(path) : 0; }

  private:
    std::string text_;
    size_t at_ = 0;
    std::map<std::string, std::string> values_;

    char peek() {
        while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_]))) at_++;
        if (at_ >= text_.size()) throw std::runtime_error("map.json is cut short");
        return text_[at_];
    }

    bool skip(char wanted) { return peek() == wanted && ++at_; }

    void expect(char wanted) {
        if (!skip(wanted)) throw std::runtime_error("map.json is damaged at byte " + std::to_string(at_));
    }

    // Escapes stay as they are written.
    std::string quoted() {
        expect('"');
        size_t start = at_;
        while (peek() != '"') at_ += text_[at_] == '\\' ? 2 : 1;
        return text_.substr(start, at_++ - start);
    }

    void value(const std::string& path, int depth) {
        if (depth > 32) throw std::runtime_error("map.json is nested too deeply");
        std::string prefix = path.empty() ? "" : path + ".";
        if (peek() == '{' || peek() == '[') {
            char end = text_[at_++] == '{' ? '}' : ']';
            size_t count = 0;
            for (; !skip(end); count++) {
                if (count) expect(',');
                std::string key = end == ']' ? std::to_string(count) : quoted();
                if (end == '}') expect(':');
                value(prefix + key, depth + 1);
            }
            values_[path] = std::to_string(count);
        } else if (peek() == '"') {
            values_[path] = quoted();
        } else {
            size_t start = at_;
            at_ = text_.find_first_of(",]} \r\n", at_);
            values_[path] = text_.substr(start, at_ - start);
        }
    }
};
