// The types that every prelude speaks of.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

// Four 16-bit floats: a lane's part of a row or column that goes to a matrix unit.
struct alignas(8) Quad {
  u32 first, second;
};

// The widest load or store.
struct alignas(16) Chunk {
  u32 words[4];
};
