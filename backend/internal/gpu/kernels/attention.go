package kernels

import "github.com/eaglet/eaglet/backend"

// Attention takes keys a tile at a time. A team of warps serves [TileRows] queries.
const (
	TileKeys = 32

	NarrowTeams, NarrowTeamWarps, NarrowKeyDim, NarrowValueDim = 4, 1, 192, 128
	WideTeams, WideTeamWarps, WideKeyDim, WideValueDim         = 2, 4, 576, 512
)

var attentionConstants = map[string]int{
	"PageSize": backend.PageSize, "TileKeys": TileKeys,
	"NarrowTeams": NarrowTeams, "NarrowTeamWarps": NarrowTeamWarps, "NarrowKeyDim": NarrowKeyDim, "NarrowValueDim": NarrowValueDim,
	"WideTeams": WideTeams, "WideTeamWarps": WideTeamWarps, "WideKeyDim": WideKeyDim, "WideValueDim": WideValueDim,
}

const narrow, wide = "NarrowTeams * NarrowTeamWarps * Lanes", "WideTeams * WideTeamWarps * Lanes"

const (
	Rotate = firstAttention + iota
	Store
	Recall
	Move
	Fold
	AttendPlain
	AttendNarrowF16
	AttendNarrowBF16
	AttendWideF16
	AttendWideBF16
	firstDelta
)

var attentionKernels = []Entry{
	Rotate - firstAttention:           {"rotate", RotateArgs{}, most, "1"},
	Store - firstAttention:            {"store", StoreArgs{}, most, "1"},
	Recall - firstAttention:           {"recall", RecallArgs{}, most, "1"},
	Move - firstAttention:             {"move", MoveArgs{}, most, "1"},
	Fold - firstAttention:             {"fold", AttendArgs{}, most, "1"},
	AttendPlain - firstAttention:      {"attendPlain", AttendArgs{}, most, "1"},
	AttendNarrowF16 - firstAttention:  {"attendNarrow<F16>", AttendArgs{}, narrow, "2"},
	AttendNarrowBF16 - firstAttention: {"attendNarrow<BF16>", AttendArgs{}, narrow, "2"},
	AttendWideF16 - firstAttention:    {"attendWide<F16>", AttendArgs{}, wide, "1"},
	AttendWideBF16 - firstAttention:   {"attendWide<BF16>", AttendArgs{}, wide, "1"},
}

// RotateArgs turns rows by Turns, which has a cosine and a sine for each token and pair.
type RotateArgs struct {
	X            View
	Turns        Ptr[float32]
	Pairs, Heads int32
	Adjacent, _  Flag
}

// A Token sees Seen tokens of its sequence: the first Span, and then those listed from Branch on.
// It is token Index of that sequence, whose pages are listed from Pages on.
type Token struct{ Pages, Index, Span, Branch, Seen int32 }

// A CacheLayer is one layer of a cache, with a plan. In each page, from Offset on, it has
// for each head and token a row of RowCols: the key, and from ValueCol on the value.
type CacheLayer struct {
	Pages    Ptr[uint64]
	Tokens   Ptr[Token]
	Branches Ptr[int32]
	Offset   int64

	Format                                     Kind
	Heads, KeyDim, ValueDim, RowCols, ValueCol int32
	KeyScale, ValueScale                       float32
}

// StoreArgs has no Values for a latent cache.
type StoreArgs struct {
	Cache        CacheLayer
	Keys, Values View
}

// RecallArgs reads the keys of the plan's tokens.
type RecallArgs struct {
	Cache CacheLayer
	Dst   View
}

// MoveArgs has Count pairs of addresses, from and to, of rows in the first head of the first layer.
type MoveArgs struct {
	Moves           Ptr[uint64]
	HeadBytes       int64
	Count, RowBytes int32
}

// A QueryBlock is queries to one head of the cache, counted token by token. If they
// belong to several tokens, those form a chain, so the context of the last holds those of the others.
type QueryBlock struct{ First, Count int32 }

// A SplitRange is the splits that a token's window reaches into.
type SplitRange struct{ First, Count int32 }

// AttendArgs cuts the context at SplitEnds, and has a range of those for each token.
// With Partials, a QueryBlock reaches into at most so many Splits, and each has its own blocks.
type AttendArgs struct {
	Cache         CacheLayer
	Dst, Queries  View
	Blocks        Ptr[QueryBlock]
	SplitEnds     Ptr[int32]
	SplitRanges   Ptr[SplitRange]
	Partials      Ptr[float32]
	Group, Splits int32
	// Exponent turns a product with a stored key into a power of two.
	Exponent float32
	// In shared memory, a token's row has StagedCols, with the value from StagedValueCol on.
	StagedCols, StagedValueCol int32
	// Window is the most positions that a token attends to, counted back from its own.
	Window int32
}
