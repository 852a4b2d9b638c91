#pragma once

#include "runtime/files.hpp"

namespace rondo {

// Each writes the content of one or more streams that follow each other, and refuses any that is damaged or cut short.
void gunzip(Bytes packed, const AtomicFile& out);
void unxz(Bytes packed, const AtomicFile& out);
void unzstd(Bytes packed, const AtomicFile& out);

}  // namespace rondo
