// All the kernels, for whichever prelude came first. A kernel's results depend on neither
// the other rows in its launch nor the order of its blocks.
#pragma once
#include "absorb.cuh"
#include "attend_fold.cuh"
#include "attend_plain.cuh"
#include "attend_tiled.cuh"
#include "cache.cuh"
#include "delta_scan.cuh"
#include "experts.cuh"
#include "logits.cuh"
#include "mix.cuh"
#include "multiply_plain.cuh"
#include "multiply_streamed.cuh"
#include "multiply_tiled.cuh"
#include "pack.cuh"
#include "pick.cuh"
#include "route.cuh"
#include "rows.cuh"
