// Corpus files that are not yet plain bytes: compressed ones, and JSON Lines. Each is unpacked once, into a cache.
#pragma once

#include <filesystem>
#include <string>

namespace rondo {

/// `file` itself, or its content in the cache. With a `text_field`, that is the text of each line, and then a newline.
/// Refuses a file that is damaged, or packed in a way that rondo does not read.
std::filesystem::path unpacked(const std::filesystem::path& file, const std::string& text_field);

}  // namespace rondo
