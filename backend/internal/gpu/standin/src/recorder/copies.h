// The cards have no memory. A few uploaded values outlast copies, which is what a backend's trial of
// graphs takes. Any other kernel or a wait turns them to zeros, like all else that is read. So the
// opening check finds that each kernel agrees with its plain fallback, and token 0 is always picked.
#pragma once
#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "copy_args.h"

namespace recorder {

// No address of the host has this bit.
constexpr std::uint64_t OnCard = 1ull << 60;

struct Copy {
  CopyArgs args;
  unsigned rows;
};

// What some launches do to the values.
struct Effects {
  bool erases = false;
  std::vector<Copy> copies;

  // A copy to the host stays, since its zeros replace an earlier answer.
  void erase() {
    erases = true;
    copies.erase(std::remove_if(copies.begin(), copies.end(), [](const Copy& c) { return std::uint64_t(c.args.dst.values) & OnCard; }), copies.end());
  }
};

class Values {
 public:
  void erase() { known.clear(); }

  void upload(float* to, const float* from, std::size_t bytes) {
    for (std::size_t i = 0; bytes <= sizeof(float) * Few && i < bytes / sizeof(float); i++) known[to + i] = from[i];
  }

  void copy(const Copy& c) {
    const CopyArgs& a = c.args;
    const bool toHost = !(std::uint64_t(a.dst.values) & OnCard);
    if (!toHost && (known.empty() || a.rows || std::size_t(c.rows) * a.cols > Few)) return erase();
    for (unsigned row = 0; row < c.rows; row++) {
      for (int col = 0; col < a.cols; col++) {
        const auto found = known.find(a.src.values + row * a.src.stride + col);
        float* to = a.dst.values + row * a.dst.stride + col;
        (toHost ? *to : known[to]) = found == known.end() ? 0 : found->second;
      }
    }
  }

  void apply(const Effects& effects) {
    if (effects.erases) erase();
    for (const Copy& c : effects.copies) copy(c);
  }

 private:
  static constexpr std::size_t Few = 256;
  std::map<const float*, float> known;
};

}  // namespace recorder
