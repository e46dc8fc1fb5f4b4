// Tiny kernels, each with a mistake that its option turns on.
struct Args {
  u32 *out, *in;
  int option, _;
};

DEVICE u32* sharedWords() { return reinterpret_cast<u32*>(sharedMemory()); }

// The option shifts the reads.
KERNEL(increment, Args, 256, 1) { a.out[threadIndex()] = a.in[threadIndex() + a.option] + 1; }

// Blocks of a 2 by 3 grid list themselves.
KERNEL(listBlocks, Args, 1024, 1) {
  if (threadIndex() == threadCount() - 1) a.out[addAtomically(reinterpret_cast<int*>(a.in), 1)] = blockX() + 2 * blockY() + 6 * blockZ();
}

// The first thread tells the others, with the option across no barrier.
KERNEL(broadcast, Args, 1024, 1) {
  if (threadIndex() == 0) *sharedWords() = 7;
  if (!a.option) barrier();
  a.out[blockX() * threadCount() + threadIndex()] = *sharedWords();
}

KERNEL(sumBlock, Args, 1024, 1) {
  u32 sum = a.in[threadIndex()];
  for (int mask = 1; mask < Lanes; mask *= 2) sum += exchange(sum, mask);
  sharedWords()[threadIndex() / Lanes] = sum;
  barrier();
  if (threadIndex() != 0) return;
  for (int warp = 1; warp < threadCount() / Lanes; warp++) sum += sharedWords()[warp];
  a.out[blockX()] = sum;
}

KERNEL(diverge, Args, 1024, 1) {
  const bool firstWarp = threadIndex() < Lanes, firstLane = threadIndex() % Lanes == 0;
  float sums[4] = {};
  const Quad zeros[64 / Lanes] = {};
  if (a.option == 1 && firstWarp) return;
  if (a.option == 2 && firstWarp) return barrier();
  if (a.option != 3 || !firstLane) exchange(0, 1);
  if (a.option != 4 || !firstLane) multiplyF16(sums, zeros, zeros[0]);
  barrier();
}

KERNEL(writeShared, Args, 1024, 1) { sharedMemory()[a.option] = 0; }

KERNEL(readQuad, Args, 1024, 1) { *reinterpret_cast<Quad*>(a.out) = *reinterpret_cast<Quad*>(a.in + a.option); }

// Of three groups, the last of them empty, the option says how many are left pending.
KERNEL(stage, Args, 1024, 1) {
  if (threadIndex() != 0) return;
  Chunk* shared = reinterpret_cast<Chunk*>(sharedMemory());
  for (int group = 0; group < 3; group++) {
    if (group < 2) startCopy(shared + group, reinterpret_cast<Chunk*>(a.in), group == 0);
    commitCopies();
  }
  if (a.option == 1) awaitCopies<1>();
  if (a.option == 2) awaitCopies<2>();
  a.out[0] = shared[0].words[0], a.out[1] = shared[1].words[0];
}

// Multiplies 16 rows by Lanes/4 columns, each of 16 floats, and adds to out, with the lanes as
// the vendors' preludes describe them. It does so once for each unit of the option: in BF16 if that is positive.
KERNEL(multiply, Args, 1024, 1) {
  const int lane = threadIndex(), g = Lanes == 32 ? lane / 4 : lane % 16, t = Lanes == 32 ? lane % 4 : lane / 16;
  const auto quad = [&](int row) {
    const float* terms = reinterpret_cast<float*>(a.in) + 16 * row;
    const auto pair = [&](int k) { return a.option > 0 ? pairBF16(terms[k], terms[k + 1]) : pairF16(terms[k], terms[k + 1]); };
    return Lanes == 32 ? Quad{pair(2 * t), pair(2 * t + 8)} : Quad{pair(4 * t), pair(4 * t + 2)};
  };
  const auto place = [&](int i) { return Lanes == 32 ? (g + i / 2 * 8) * 8 + 2 * t + i % 2 : g * 16 + 4 * t + i; };
  Quad rows[64 / Lanes];
  for (int r = 0; r < 64 / Lanes; r++) rows[r] = quad(g + 8 * r);
  const Quad column = quad(16 + g);
  float d[4];
  for (int i = 0; i < 4; i++) d[i] = asFloat(a.out[place(i)]);
  for (int i = 0; i < a.option; i++) multiplyBF16(d, rows, column);
  for (int i = 0; i > a.option; i--) multiplyF16(d, rows, column);
  for (int i = 0; i < 4; i++) a.out[place(i)] = asBits(d[i]);
}

KERNEL(convert, Args, 1024, 1) {
  const Chunk in = loadOnce(reinterpret_cast<Chunk*>(a.in));
  const float low = asFloat(in.words[0]), high = asFloat(in.words[1]);
  a.out[0] = pairF16(low, high), a.out[1] = pairBF16(low, high), a.out[2] = asBits(fromF16(in.words[2]));
  a.out[3] = fusedBF16(in.words[3], 0x40004000, 0x3f803f80);
  a.out[4] = asBits(roughExp2(-127)), a.out[5] = leadingZeros(0);
}
