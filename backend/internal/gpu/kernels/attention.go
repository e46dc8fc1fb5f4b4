package kernels

import (
	"fmt"

	"github.com/eaglet/eaglet/backend"
)

// Attention takes keys a tile at a time.
const (
	TileKeys = 32
	// A [Tiling] for wider keys has no register to spare for sinks.
	MostSinkDim = 256

	CutCount, PartialHeaderCols = 5, 8
	// A block of [Fold] has FoldThreads, and FoldBytes of shared memory for each partial result of a query.
	FoldThreads, FoldBytes = 128, 48
	// A thread of [Absorb] normalizes up to so many values.
	NormValues = 4
)

var attentionConstants = map[string]int{
	"PageSize": backend.PageSize, "TileKeys": TileKeys, "MostSinkDim": MostSinkDim,
	"CutCount": CutCount, "PartialHeaderCols": PartialHeaderCols, "FoldThreads": FoldThreads, "FoldBytes": FoldBytes, "NormValues": NormValues,
}

// A Tiling is a kernel that attends on the matrix units, to keys and values of up to so many dimensions that it
// stages as one Type. Each of a block's Teams serves [TileRows] queries, and so many Blocks share a multiprocessor.
type Tiling struct {
	Type                     Kind
	KeyDim, ValueDim         int
	Teams, TeamWarps, Blocks int
}

// Tilings ascend, so the first that holds a head leaves the fewest registers idle. Each
// adds 170 KB to the images, and so BF16, which is not the default, has fewer.
var Tilings = [...]Tiling{
	{F16, 64, 64, 4, 1, 3}, {F16, 192, 128, 4, 1, 2}, {F16, 256, 256, 4, 2, 1}, {F16, 576, 512, 2, 4, 1},
	{BF16, 192, 128, 4, 1, 2}, {BF16, 576, 512, 2, 4, 1},
}

func tiledAttentionKernels() (all []Entry) {
	for _, t := range Tilings {
		all = append(all, Entry{
			fmt.Sprintf("attendTiled<%s, %d, %d, %d, %d>", Layouts[t.Type].Name, t.KeyDim, t.ValueDim, t.Teams, t.TeamWarps),
			AttendArgs{}, fmt.Sprint(t.Teams*t.TeamWarps, " * Lanes"), fmt.Sprint(t.Blocks),
		})
	}
	return all
}

const (
	Rotate = firstAttention + iota
	Store
	Recall
	Move
	Absorb
	Fold
	AttendPlain
	// AttendTiled is the first of [Tilings], which the others follow.
	AttendTiled
	firstDelta = AttendTiled + Kernel(len(Tilings))
)

var attentionKernels = []Entry{
	Rotate - firstAttention:      {"rotate", RotateArgs{}, most, "1"},
	Store - firstAttention:       {"store", StoreArgs{}, most, "1"},
	Recall - firstAttention:      {"recall", RecallArgs{}, most, "1"},
	Move - firstAttention:        {"move", MoveArgs{}, most, "1"},
	Absorb - firstAttention:      {"absorb", AbsorbArgs{}, multiplying, "2"},
	Fold - firstAttention:        {"fold", AttendArgs{}, "FoldThreads", "4"},
	AttendPlain - firstAttention: {"attendPlain", AttendArgs{}, most, "1"},
}

// RotateArgs turns rows by Turns, which has a cosine and a sine for each token and pair.
type RotateArgs struct {
	X            View
	Turns        Ptr[float32]
	Pairs, Heads int32
	Adjacent, _  Flag
}

// A Token sees Seen tokens of its sequence: the first Span, and then those listed from Branch on.
// It is token Index of that sequence, whose pages are listed from Pages on. Later tokens follow it in its block.
type Token struct{ Pages, Index, Span, Branch, Seen, Later int32 }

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

// StoreArgs has no Values for a latent cache. With Queries, it is an op.StoreHeads.
type StoreArgs struct {
	Cache        CacheLayer
	Keys, Values View
	// Queries has the rows of those, and the turns of the keys too.
	Queries            RotateArgs
	QueryNorm, KeyNorm Ptr[float32]
	KeyRows            int32
	Epsilon            float32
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

// AbsorbArgs is the start of an op.LatentAttend. Absorbed gets the queries as attention takes them. Without
// ProductBlocks, their latent part is left to another launch.
type AbsorbArgs struct {
	Cache                   CacheLayer
	Queries, Keys, Absorbed View
	Scale, Turns            Ptr[float32]
	Products                HeadProducts

	ProductBlocks, Tokens, Heads, PlainDim int32
	// NormThreads is the block that [Normalize] would have, which sets the order of its sum.
	NormThreads int32
	Epsilon     float32
	Adjacent, _ Flag
}

// A QueryBlock is queries to one head of the cache, counted token by token. If they
// belong to several tokens, those form a chain, so the context of the last holds those of the others.
type QueryBlock struct{ First, Count int32 }

// A Cut holds from a position on. There, a context is cut at each multiple of Split, and the splits at
// each multiple of Piece. Both are powers of two.
type Cut struct{ From, Piece, Split int32 }

// An AttendTask takes queries through the positions from Start, which begins a tile, up to End.
type AttendTask struct {
	Queries    QueryBlock
	Start, End int32
	// Slot is where its partial results go, one for each query and then the next. It is -1 if the task has the whole context.
	Slot int32
	// Splits of up to Whole positions give one partial result, and longer ones give one for each piece.
	Whole int32
	// Next is the task that the same block does afterwards, or 0.
	Next, _ int32
}

// A Folding finds Count partial results for each of its queries, from Slot on. With none, they are finished already.
type Folding struct {
	Queries     QueryBlock
	Slot, Count int32
}

// AttendArgs has a task for each x of the grid to begin with, and for [Fold] a Folding for each QueryBlock.
type AttendArgs struct {
	Cache        CacheLayer
	Dst, Queries View
	Tasks        Ptr[AttendTask]
	Foldings     Ptr[Folding]
	Partials     Ptr[float32]
	// Sinks, if set, has a logit for each query head, which joins the softmax without a value.
	Sinks Ptr[float32]
	Cuts  [CutCount]Cut
	// A token has a Group of queries to each head of the cache, and no QueryBlock has more than BlockQueries.
	Group, BlockQueries int32
	// A partial result has PartialCols sums, and then a header in the room of PartialHeaderCols more.
	PartialCols int32
	// Exponent turns a product with a stored key into a power of two.
	Exponent float32
	// In shared memory, a token's row has StagedCols, with the value from StagedValueCol on.
	StagedCols, StagedValueCol int32
	// Window is the most positions that a token attends to, counted back from its own. It also sees up to Lead later ones of its block.
	Window, Lead, _ int32
}
