package backendtest

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

type tensor = backend.Tensor

// A defect is a way to get a backend wrong.
type defect string

const (
	copyIgnoresStride   defect = "copy ignores stride"
	embedClampsIDs      defect = "embed clamps ids"
	gatherPanics        defect = "gather panics"
	normHalvesEpsilon   defect = "norm halves epsilon"
	swiGLUSwaps         defect = "swiglu swaps"
	swiGLUSpoilsUp      defect = "swiglu spoils up"
	roundsActivations   defect = "rounds activations"
	dropsLastTerm       defect = "drops last term"
	kernelByBatch       defect = "kernel by batch"
	hidesNaN            defect = "hides nan"
	ignoresBias         defect = "ignores bias"
	ignoresAccumulate   defect = "ignores accumulate"
	addsOutside         defect = "adds outside"
	skipsQuantizing     defect = "skips quantizing"
	consumesLiveData    defect = "consumes live data"
	headsIgnoreFrom     defect = "heads ignore from"
	alwaysHalves        defect = "always halves"
	rotaryIgnoresScale  defect = "rotary ignores scale"
	treeAsChain         defect = "tree as chain"
	restartsSteps       defect = "restarts steps"
	widensCache         defect = "widens cache"
	readsUnusedSlot     defect = "reads unused slot"
	sharesLayers        defect = "shares layers"
	attentionByBatch    defect = "attention by batch"
	dropsMoves          defect = "drops moves"
	reversesMoves       defect = "reverses moves"
	ignoresZeros        defect = "ignores zeros"
	ignoresGroups       defect = "ignores groups"
	gptqAsV2            defect = "gptq as v2"
	globalMultiplies    defect = "global multiplies"
	flushesSmallCodes   defect = "flushes small codes"
	hidesNaNCodes       defect = "hides nan codes"
	hidesNaNScales      defect = "hides nan scales"
	raisesLeastScale    defect = "raises least scale"
	ignoresActivations  defect = "ignores activations"
	routeIgnoresBias    defect = "route ignores bias"
	routeIgnoresGroups  defect = "route ignores groups"
	tiesGoUp            defect = "ties go up"
	mixOverwrites       defect = "mix overwrites"
	mixByBatch          defect = "mix by batch"
	mixesOneByOne       defect = "mixes one by one"
	readsUnchosenExpert defect = "reads unchosen expert"
	keepsFirstExpert    defect = "keeps first expert"
	sharesCacheScale    defect = "shares cache scale"
	cacheOverflows      defect = "cache overflows"
	syncHidesFaults     defect = "sync hides faults"
	faultSticks         defect = "fault sticks"
	runsAfterFault      defect = "runs after fault"
	dropsFourthProduct  defect = "drops fourth product"
	kernelByPrompt      defect = "kernel by prompt"
	mixesOneTile        defect = "mixes one tile"
	mixesOneWarp        defect = "mixes one warp"
	mixClampsIDs        defect = "mix clamps ids"
	attendsOneTile      defect = "attends one tile"
	recallIgnoresScale  defect = "recall ignores scale"
	recallsFirstLayer   defect = "recalls first layer"
	ignoresCopy         defect = "ignores copy"
	sharesGlobalScale   defect = "shares global scale"
	codesIgnorePitch    defect = "codes ignore pitch"
	scalesIgnorePitch   defect = "scales ignore pitch"
	zerosIgnorePitch    defect = "zeros ignore pitch"
	kernelByPitch       defect = "kernel by pitch"
	sumsBackwards       defect = "sums backwards"
	sumsOntoDst         defect = "sums onto dst"
	skipsEmptySum       defect = "skips empty sum"
	sumDropsRemainder   defect = "sum drops remainder"
	replacesAbsent      defect = "replaces absent"
	multipliesAbsent    defect = "multiplies absent"
	acceptsAllAbsent    defect = "accepts all absent"
)

// These are defects of a [rounding] backend.
const (
	truncatesInputs      defect = "truncates inputs"
	truncatesHidden      defect = "truncates hidden"
	truncatesSoftmax     defect = "truncates softmax"
	roundsBeforeRule     defect = "rounds before rule"
	roundsPackedWeights  defect = "rounds packed weights"
	headsRoundAnyWeight  defect = "heads round any weight"
	headsTruncateWeights defect = "heads truncate weights"
	attendsInBF16        defect = "attends in bf16"
	splitsByPass         defect = "splits by pass"
	// takesAuto is none: it rounds all that ArithmeticAuto permits, instead of what matrix units do.
	takesAuto        defect = "takes auto"
	autoUnasked      defect = "auto unasked"
	autoInAnyFormat  defect = "auto in any format"
	int8ForBF16      defect = "int8 for bf16"
	int8ByRow        defect = "int8 by row"
	autoOnlyInPrompt defect = "auto only in a prompt"
	autoInHeads      defect = "auto in heads"
	fp8Queries       defect = "fp8 queries"
)

// faulty is a correct, synchronous backend with defects planted in it.
type faulty struct {
	backend.Backend
	defects []defect
	pending error
}

func (f *faulty) has(d defect) bool { return slices.Contains(f.defects, d) }

// changed returns a copy of src in which change has been applied to each row.
func (f *faulty) changed(src tensor, change func(row []float32)) tensor {
	values := make([]float32, src.Rows*src.Cols)
	must(f.Read(context.Background(), src, values))
	for row := range slices.Chunk(values, src.Cols) {
		change(row)
	}
	dst := f.Alloc(src.Rows, src.Cols)
	f.Backend.Write(dst, values)
	return dst
}

// nudge changes the last bit of a value.
func nudge(row []float32) { row[0] = math.Nextafter32(row[0], 0) }

func zeroNaN(row []float32) {
	if i := slices.IndexFunc(row, func(v float32) bool { return math.IsNaN(float64(v)) }); i >= 0 {
		row[i] = 0
	}
}

func replaced(data []byte, from, to byte) []byte {
	return bytes.ReplaceAll(data, []byte{from}, []byte{to})
}

func (f *faulty) Sync(ctx context.Context) error {
	err := f.Backend.Sync(ctx)
	switch {
	case f.has(syncHidesFaults):
		return nil
	case f.has(faultSticks) && err != nil:
		f.pending = err
	case f.pending != nil:
		err, f.pending = f.pending, nil
	}
	return err
}

func (f *faulty) Write(dst tensor, values []float32) {
	if f.has(runsAfterFault) && f.pending == nil {
		f.pending = f.Backend.Sync(context.Background())
	}
	f.Backend.Write(dst, values)
}

func (f *faulty) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	switch {
	case f.has(skipsQuantizing):
		opts.Quantize = quant.None
	case f.has(consumesLiveData):
		defer opts.Consumed(m.Data)
	case f.has(ignoresActivations):
		opts.Activations = quant.Activations{}
	case f.has(ignoresZeros):
		m.Zeros = nil
	case f.has(ignoresGroups):
		m.Groups = nil
	case f.has(gptqAsV2):
		m.Layout = quant.GPTQv2
	case f.has(globalMultiplies):
		m.Scales.Divide = false
	case f.has(flushesSmallCodes):
		m.Data = replaced(m.Data, 0x01, 0)
	case f.has(hidesNaNCodes):
		m.Data = replaced(m.Data, 0x7f, 0x7e)
	case f.has(hidesNaNScales):
		m.Scales.Data = replaced(m.Scales.Data, 0xff, 127)
	case f.has(raisesLeastScale):
		m.Scales.Data = replaced(m.Scales.Data, 0, 1)
	case f.has(ignoresCopy):
		opts.Copy = false
	case f.has(sharesGlobalScale) && opts.Copy:
		opts.Copy, m.Data, m.Scales.Data = false, slices.Clone(m.Data), slices.Clone(m.Scales.Data)
	case m.Pitch != 0:
		m = f.compacted(m)
	}
	return f.Backend.Load(m, opts)
}

// compacted returns a matrix with a pitch as it is, unless a defect concerns that.
func (f *faulty) compacted(m quant.Matrix) quant.Matrix {
	if m.Check() != nil {
		return m
	}
	switch compact := m.Slice(0, m.Rows); {
	case f.has(codesIgnorePitch):
		compact.Data = m.Data[:len(compact.Data)]
		return compact
	case f.has(scalesIgnorePitch):
		compact.Scales.Data = m.Scales.Data[:len(compact.Scales.Data)]
		return compact
	case f.has(zerosIgnorePitch):
		compact.Zeros = m.Zeros[:len(compact.Zeros)]
		return compact
	case f.has(kernelByPitch):
		compact.Data[0] ^= 1
		return compact
	}
	return m
}

func (f *faulty) Sum(dst, parts tensor, accumulate bool) {
	switch {
	case f.has(sumsBackwards) && dst.Rows > 0:
		var rows []int
		for first := parts.Rows - dst.Rows; first >= 0; first -= dst.Rows {
			for i := range dst.Rows {
				rows = append(rows, first+i)
			}
		}
		reversed := f.Alloc(parts.Rows, parts.Cols)
		f.Gather(reversed, parts, rows)
		parts = reversed
	case f.has(sumsOntoDst):
		for ; parts.Rows > dst.Rows; parts = parts.Slice(dst.Rows, parts.Rows) {
			f.Backend.Sum(dst, parts.Slice(0, dst.Rows), accumulate)
		}
	case f.has(skipsEmptySum) && parts.Rows == 0:
		return
	case f.has(sumDropsRemainder) && dst.Rows > 0:
		parts.Rows -= parts.Rows % dst.Rows
	case f.has(ignoresAccumulate):
		accumulate = false
	}
	f.Backend.Sum(dst, parts, accumulate)
}

func (f *faulty) Copy(dst, src tensor) {
	if f.has(copyIgnoresStride) && src.Rows < batchRows {
		src.Stride = src.Cols
	}
	f.Backend.Copy(dst, src)
}

func (f *faulty) Embed(dst tensor, table backend.Weight, ids []int) {
	for i := range ids {
		if f.has(embedClampsIDs) {
			ids[i] = max(ids[i], 0)
		}
	}
	f.Backend.Embed(dst, table, ids)
}

func (f *faulty) Gather(dst, src tensor, rows []int) {
	if f.has(gatherPanics) && slices.Contains(rows, src.Rows) {
		panic("index out of range")
	}
	f.Backend.Gather(dst, src, rows)
}

func (f *faulty) RMSNorm(dst, src tensor, scale backend.Weight, epsilon float32) {
	if f.has(normHalvesEpsilon) {
		epsilon /= 2
	}
	f.Backend.RMSNorm(dst, src, scale, epsilon)
}

func (f *faulty) SwiGLU(dst, gate, up tensor) {
	if f.has(swiGLUSwaps) {
		gate, up = up, gate
	}
	f.Backend.SwiGLU(dst, gate, up)
	if f.has(swiGLUSpoilsUp) {
		f.Copy(up, dst)
	}
}

func (f *faulty) MatMul(x tensor, products ...backend.Product) {
	switch first := &products[0]; {
	case f.has(roundsActivations):
		x = f.changed(x, func(row []float32) { copy(row, grid{1, len(row), row}.rounded(quant.F16).values) })
	case f.has(dropsLastTerm) && x.Cols > 4096:
		x = f.changed(x, func(row []float32) { row[len(row)-1] = 0 })
	case f.has(dropsFourthProduct):
		products = slices.Delete(products, 3, 4)
	case f.has(kernelByBatch) && x.Rows == 5, f.has(kernelByPrompt) && x.Rows > 128:
		defer func() { f.Copy(first.Dst, f.changed(first.Dst, nudge)) }()
	case f.has(hidesNaN):
		x = f.changed(x, zeroNaN)
	case f.has(ignoresBias):
		first.Bias = nil
	case f.has(ignoresAccumulate):
		products[1].Accumulate = false
	case f.has(addsOutside) && x.Rows > 0:
		below := products[1]
		below.Dst.Offset, below.Dst.Rows = below.Dst.Offset+x.Rows*below.Dst.Stride, 1
		f.Backend.MatMul(x.Slice(0, 1), below)
	}
	f.Backend.MatMul(x, products...)
}

func (f *faulty) MatMulHeads(dst, x tensor, weight backend.Weight, heads backend.Heads) {
	if f.has(headsIgnoreFrom) {
		heads.From, heads.To = 0, heads.To-heads.From
	}
	f.Backend.MatMulHeads(dst, x, weight, heads)
}

func (f *faulty) Route(dst backend.Choices, logits tensor, bias backend.Weight, routing backend.Routing) {
	switch {
	case f.has(routeIgnoresBias):
		bias = nil
	case f.has(routeIgnoresGroups):
		routing.Groups = 0
	case f.has(hidesNaN):
		logits = f.changed(logits, zeroNaN)
	case f.has(tiesGoUp):
		logits = f.changed(logits, func(row []float32) { row[len(row)-1] += 1e-6 })
	}
	f.Backend.Route(dst, logits, bias, routing)
}

func (f *faulty) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	if f.has(keepsFirstExpert) && len(experts) > 0 {
		experts = experts[:1]
	}
	if f.has(replacesAbsent) || f.has(multipliesAbsent) || f.has(acceptsAllAbsent) {
		experts = f.withStandIns(experts)
	}
	return f.Backend.NewExperts(experts)
}

// withStandIns replaces absent experts by one that is present, or by one that gives zeros.
func (f *faulty) withStandIns(experts []backend.Expert) []backend.Expert {
	zeros := func(rows, cols int) backend.Weight {
		w, err := f.Backend.Load(quant.Matrix{Format: quant.F32, Rows: rows, Cols: cols, Data: make([]byte, 4*rows*cols)}, backend.LoadOptions{})
		must(err)
		return w
	}
	standIn := backend.Expert{Gate: zeros(expertWidth, expertInputs), Up: zeros(expertWidth, expertInputs), Down: zeros(expertOutputs, expertWidth)}
	if f.has(replacesAbsent) {
		standIn = experts[slices.IndexFunc(experts, func(e backend.Expert) bool { return e.Down != nil })]
	}
	for i, e := range experts {
		experts[i] = cmp.Or(e, standIn)
	}
	return experts
}

func (f *faulty) MixExperts(dst, x tensor, experts backend.Experts, choices backend.Choices) {
	column := func(i int) backend.Choices {
		return backend.Choices{Experts: choices.Experts.Columns(i, i+1), Weights: choices.Weights.Columns(i, i+1)}
	}
	switch {
	case f.has(mixOverwrites):
		f.Write(dst, make([]float32, dst.Rows*dst.Cols))
	case f.has(mixByBatch) && x.Rows == 1:
		defer func() { f.Copy(dst, f.changed(dst, nudge)) }()
	case f.has(mixesOneTile) && x.Rows > 128:
		dst, x = dst.Slice(0, 128), x.Slice(0, 128)
		choices = backend.Choices{Experts: choices.Experts.Slice(0, 128), Weights: choices.Weights.Slice(0, 128)}
	case f.has(mixesOneWarp):
		choices.Experts = f.changed(choices.Experts, func(ids []float32) {
			if ids[0] < 31 {
				ids[1] = min(ids[1], 31)
			}
		})
	case f.has(mixClampsIDs):
		choices.Experts = f.changed(choices.Experts, func(ids []float32) { ids[0] = max(ids[0], 0) })
	case f.has(mixesOneByOne):
		for i := range choices.Experts.Cols {
			f.Backend.MixExperts(dst, x, experts, column(i))
		}
		return
	case f.has(readsUnchosenExpert):
		f.Backend.MixExperts(dst, x, experts, backend.Choices{
			Experts: f.changed(column(0).Experts, func(id []float32) { id[0] = unchosenExpert }),
			Weights: f.changed(column(0).Weights, func(weight []float32) { weight[0] = 0 }),
		})
	}
	f.Backend.MixExperts(dst, x, experts, choices)
}

func (f *faulty) NewRotary(table backend.RotaryTable) (backend.Rotary, error) {
	switch {
	case f.has(alwaysHalves):
		table.Adjacent = false
	case f.has(rotaryIgnoresScale):
		table.Scale = 1
	}
	return f.Backend.NewRotary(table)
}

func (f *faulty) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	if f.has(widensCache) {
		layout.Format = quant.F32
	}
	return f.Backend.NewCache(layout)
}

func (f *faulty) Plan(batch backend.Batch) backend.Plan {
	for i := range batch {
		switch s := &batch[i]; {
		case f.has(treeAsChain):
			s.Parents = chainParents(len(s.Parents))
		case f.has(restartsSteps):
			s.Parents[len(s.Parents)-s.New] = -1
		case f.has(readsUnusedSlot) && s.New == 70:
			s.Committed++
		}
	}
	return f.Backend.Plan(batch)
}

func (f *faulty) Store(at backend.CacheLayer, keys, values tensor) {
	switch {
	case f.has(sharesLayers):
		at.Layer = 0
	case f.has(sharesCacheScale):
		at.ValueScale = at.KeyScale
	case f.has(cacheOverflows):
		keys = f.changed(keys, func(row []float32) {
			if slices.Max(row) > 448 {
				fill(row, nan)
			}
		})
	}
	f.Backend.Store(at, keys, values)
}

func (f *faulty) Attend(at backend.CacheLayer, dst, queries tensor, scale float32) {
	if f.has(sharesLayers) {
		at.Layer = 0
	}
	f.Backend.Attend(at, dst, queries, scale)
	if f.has(attentionByBatch) && queries.Rows == 2 {
		f.Copy(dst, f.changed(dst, nudge))
	}
	if f.has(attendsOneTile) && queries.Rows == 64 {
		f.Copy(dst.Slice(48, 64), dst.Slice(0, 16))
	}
}

func (f *faulty) Recall(dst tensor, at backend.CacheLayer) {
	switch {
	case f.has(recallIgnoresScale):
		at.KeyScale = 0
	case f.has(recallsFirstLayer):
		at.Layer = 0
	}
	f.Backend.Recall(dst, at)
}

func (f *faulty) MoveSlots(cache backend.Cache, moves []backend.Move) {
	switch {
	case f.has(dropsMoves):
		return
	case f.has(reversesMoves) && len(moves) > backend.PageSize:
		slices.Reverse(moves)
	}
	f.Backend.MoveSlots(cache, moves)
}
