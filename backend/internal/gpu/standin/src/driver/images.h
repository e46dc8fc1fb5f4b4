// Whether an image suits the card. Its code is never run.
#pragma once
#include <elf.h>

#include <cstdlib>

#include "state.h"

namespace standin {

// A cubin runs on later minor versions. From version 8 of its ABI on, the chip is in the flags' second byte.
inline bool cubinSuits(const Elf64_Ehdr& header) {
  const int chip = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  return header.e_machine == EM_CUDA && chip / 10 == state.card.major && chip % 10 <= state.card.minor;
}

inline bool codeObjectSuits(const Elf64_Ehdr& header) {
  constexpr int Gfx942 = 0x4c, Gfx950 = 0x4f;
  const int chip = header.e_flags & 0xff;
  return header.e_machine == EM_AMDGPU && state.card.major == 9 &&
         ((chip == Gfx942 && state.card.minor == 4) || (chip == Gfx950 && state.card.minor == 5));
}

// PTX runs on every chip from its target on.
inline void checkText(const char* text) {
  constexpr char Directive[] = ".target sm_";
  const char* target = std::strstr(text, Directive);
  require(IsCUDA && target, InvalidImage, "the image is of no known form");
  require(std::atoi(target + std::strlen(Directive)) <= 10 * state.card.major + state.card.minor, NoBinaryForChip,
          "the PTX is for a later chip");
}

inline void checkImage(const char* image) {
  require(image, InvalidValue, "there is no image");
  Elf64_Ehdr header;
  const bool binary = std::strncmp(image, ELFMAG, SELFMAG) == 0;
  state.image.assign(image, binary ? sizeof header : strnlen(image, sizeof header));
  if (!binary) return checkText(image);
  std::memcpy(&header, image, sizeof header);
  require(IsCUDA ? cubinSuits(header) : codeObjectSuits(header), NoBinaryForChip, "the image is for another chip");
}

}  // namespace standin
