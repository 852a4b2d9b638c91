#include "runtime/decompress.hpp"

#define ZLIB_CONST
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <memory>
#include <vector>

#include "runtime/refusal.hpp"

namespace rondo {
namespace {

constexpr std::size_t kChunk = 1 << 20;

struct Progress {
  std::size_t read, written;
  bool whole;  ///< whether the input could end here
};

/// Repeats `step(input, room)`.
template <class Step>
void pump(Bytes packed, const AtomicFile& out, Step step) {
  std::vector<std::byte> room(kChunk);
  for (Progress last{}; !packed.empty() || !last.whole; packed = packed.subspan(last.read)) {
    last = step(packed, std::span(room));
    out.write(std::span(room).first(last.written));
    if (last.read + last.written == 0 && !last.whole) refuse("it is cut short");
  }
}

/// For zlib and liblzma, whose streams look alike.
template <class Stream, class Code>
Progress advance(Stream& stream, Bytes input, std::span<std::byte> room, Code code) {
  stream.next_in = reinterpret_cast<const unsigned char*>(input.data());
  stream.next_out = reinterpret_cast<unsigned char*>(room.data());
  stream.avail_in = input.size();
  stream.avail_out = room.size();
  const bool whole = code();
  return {input.size() - stream.avail_in, room.size() - stream.avail_out, whole};
}

}  // namespace

void gunzip(Bytes packed, const AtomicFile& out) {
  z_stream stream{};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  pump(packed, out, [&](Bytes input, std::span<std::byte> room) {
    return advance(stream, input.first(std::min(input.size(), kChunk)), room, [&] {
      const int status = inflate(&stream, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_BUF_ERROR && status != Z_STREAM_END)
        refuse("{}", stream.msg != nullptr ? stream.msg : zError(status));
      return status == Z_STREAM_END && inflateReset(&stream) == Z_OK;
    });
  });
}

void unxz(Bytes packed, const AtomicFile& out) {
  lzma_stream stream{};
  if (lzma_stream_decoder(&stream, UINT64_MAX, LZMA_CONCATENATED) != LZMA_OK) throw std::bad_alloc();
  const std::unique_ptr<lzma_stream, void (*)(lzma_stream*)> owner(&stream, lzma_end);
  pump(packed, out, [&](Bytes input, std::span<std::byte> room) {
    return advance(stream, input, room, [&] {
      const lzma_ret status = lzma_code(&stream, LZMA_FINISH);
      if (status != LZMA_OK && status != LZMA_BUF_ERROR && status != LZMA_STREAM_END) refuse("its data is corrupt");
      return status == LZMA_STREAM_END;
    });
  });
}

void unzstd(Bytes packed, const AtomicFile& out) {
  const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, 31);  // as public corpora are packed, with --long
  pump(packed, out, [&](Bytes input, std::span<std::byte> room) {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{room.data(), room.size(), 0};
    const std::size_t status = ZSTD_decompressStream(context.get(), &to, &from);
    if (ZSTD_isError(status) != 0) refuse("{}", ZSTD_getErrorName(status));
    return Progress{from.pos, to.pos, status == 0};
  });
}

}  // namespace rondo
