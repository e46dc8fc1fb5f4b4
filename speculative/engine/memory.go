package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// usageOf describes each of a backend's devices. For a single one it knows only the free memory.
func usageOf(b backend.Backend) []placement.Usage {
	if group := placement.GroupOf(b); group != nil {
		return group.Usage()
	}
	if bounded, ok := b.(backend.Bounded); ok {
		return []placement.Usage{{Bounded: true, Free: bounded.FreeMemory()}}
	}
	return make([]placement.Usage, 1)
}

// devices returns how much of each device the loaded parts use, and how much is left.
func (o *opening) devices() ([]placement.Usage, error) {
	devices := usageOf(o.backend)
	for rank := range devices {
		d, before := &devices[rank], o.before[rank]
		d.CacheTokenBytes, d.State, d.Record = d.CacheTokenBytes-before.CacheTokenBytes, d.State-before.State, d.Record-before.Record
		if len(o.memory) == 0 {
			continue
		}
		size := o.memory[rank%len(o.memory)]
		if d.Free = size - d.Weights; d.Free < 0 {
			return nil, onRank(rank, len(devices), fault.Errorf(&backend.MemoryError{Needed: d.Weights, Free: size},
				"the weights take %.4g GB, and the device has %.4g GB; use more ranks or smaller weights", float64(d.Weights)/1e9, float64(size)/1e9))
		}
	}
	if placement.GroupOf(o.backend) == nil {
		for _, p := range o.parts {
			devices[0].CacheTokenBytes += int64(p.CacheTokenBytes())
			if model, ok := p.(interface{ RecurrentBytes() (state, record int) }); ok {
				state, record := model.RecurrentBytes()
				devices[0].State, devices[0].Record = devices[0].State+int64(state), devices[0].Record+int64(record)
			}
		}
	}
	return devices, nil
}

// sizeCaches sets PrefillChunk, and returns the cache limits for the parts that are loaded.
func (o *opening) sizeCaches() (tokens, idle int, err error) {
	devices, err := o.devices()
	if err != nil {
		return 0, 0, err
	}
	o.PrefillChunk = o.fittingChunk(devices, o.target.Info())
	return o.cacheLimits(devices, o.target.Info())
}

// longestText returns the limit on one request if no more parts are opened.
func (o *opening) longestText() (int, error) {
	sized := *o
	tokens, _, err := sized.sizeCaches()
	return sized.window().longestText(cmp.Or(o.MaxContext, o.target.Info().MaxContext), tokens), err
}

// cacheLimits returns the tokens that the caches may hold, and how many of those may be
// prefixes that no request is using. The fullest device decides.
func (o Options) cacheLimits(devices []placement.Usage, model speculative.TargetInfo) (tokens, idle int, err error) {
	var all, allIdle []int
	for rank, device := range devices {
		if tokens, idle, err = o.deviceLimits(device, model); err != nil {
			return 0, 0, onRank(rank, len(devices), err)
		}
		all, allIdle = append(all, tokens), append(allIdle, idle)
	}
	if o.NoPrefixReuse {
		return slices.Min(all), 0, nil
	}
	return slices.Min(all), slices.Min(allIdle), nil
}

func onRank(rank, ranks int, err error) error {
	if ranks == 1 {
		return err
	}
	return fmt.Errorf("on rank %d, %w", rank, err)
}

func (o Options) deviceLimits(device placement.Usage, model speculative.TargetInfo) (tokens, idle int, err error) {
	const hostBytes, idleHostBytes, mostTokens = 4 << 30, 2 << 30, 1 << 30
	pageBytes := max(device.CacheTokenBytes, 1) * backend.PageSize
	tokensIn := func(bytes int64) int { return int(min(bytes/pageBytes*backend.PageSize, mostTokens)) }
	size := o.CacheSize
	if size > 0 && size < pageBytes {
		return 0, 0, fault.Errorf(speculative.ErrInvalid, "the cache size is %d bytes, and one page of %d tokens takes %d", size, backend.PageSize, pageBytes)
	}
	if free := device.Free - o.stateBytes(device); device.Bounded {
		if free < 0 {
			return 0, 0, fmt.Errorf("the recurrent states, which MaxRunning and StateCheckpoints bound, run %w",
				&backend.MemoryError{Needed: o.stateBytes(device), Free: device.Free})
		}
		room := free - min(free/2, max(free/10, o.passBytes(model)))
		if size = cmp.Or(size, max(room, pageBytes)); size > free {
			return 0, 0, fmt.Errorf("the cache runs %w", &backend.MemoryError{Needed: size, Free: free})
		}
	}
	if size == 0 {
		return max(tokensIn(hostBytes), min(pagesOf(cmp.Or(o.MaxContext, model.MaxContext)), mostTokens)), tokensIn(idleHostBytes), nil
	}
	return tokensIn(size), tokensIn(size), nil
}

// stateBytes returns the most memory that a recurrent model's states can take on a device, with all requests
// drafting.
func (o Options) stateBytes(device placement.Usage) int64 {
	running, checkpoints := int64(cmp.Or(o.Limits.MaxRunning, defaultRunning)), cmp.Or(o.StateCheckpoints, cache.DefaultCheckpoints)
	if o.NoPrefixReuse {
		checkpoints = 0
	}
	return (running+int64(checkpoints))*device.State + cmp.Or(running*int64(o.DraftTokens), depth.MostProposed(int(running)))*device.Record
}

// passBytes estimates the memory that a forward pass needs on a device, besides the weights and the cache.
func (o Options) passBytes(model speculative.TargetInfo) int64 {
	// The fixed part covers the usual chunk of prompts, and copies of weights that the first pass makes.
	const fixedBytes, usualRoundTokens = 2 << 30, 8
	tokens := int64(min(cmp.Or(o.PrefillChunk, model.PrefillChunk), model.MaxContext)) + int64(max(usualRoundTokens, 1+o.DraftTokens))*int64(cmp.Or(o.Limits.MaxRunning, defaultRunning))
	bytes := fixedBytes + tokens*tokenBytes(model)
	if model.Vision != nil {
		const imageBytes = 1 << 30 // an image's encoding lasts through many passes
		bytes += imageBytes
	}
	return bytes
}

// tokenBytes estimates the memory that each token of a pass needs. It includes logits, since a prompt has them
// too when its logprobs are requested.
func tokenBytes(model speculative.TargetInfo) int64 {
	// Kimi-Linear's widest step takes 105 bytes for each hidden value. Kimi K3's takes 161,
	// but frees them before the logits are allocated.
	const hiddenValueBytes, logitBytes = 128, 4
	return int64(hiddenValueBytes*model.HiddenSize + logitBytes*model.Vocabulary)
}

// fittingChunk returns the prefill chunk to use. It halves the model's default until a pass needs at most a
// quarter of each device's spare memory, but does not go below usualChunk.
func (o Options) fittingChunk(devices []placement.Usage, model speculative.TargetInfo) int {
	if o.PrefillChunk > 0 || o.ExpandPrompts {
		return o.PrefillChunk
	}
	chunk := model.PrefillChunk
	for _, device := range devices {
		spare := device.Free - o.stateBytes(device) - o.CacheSize
		for device.Bounded && chunk > usualChunk && int64(chunk)*tokenBytes(model) > spare/4 {
			chunk = max(chunk/2, usualChunk)
		}
	}
	return chunk
}
