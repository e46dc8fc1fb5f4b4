package placement

import "github.com/eaglet/eaglet/quant"

// A Place is where some weights of a [Model] go: a stage, and a way of being split among its ranks.
type Place struct {
	model *Model
	share Share
	// undivided is set in a block that every rank computes whole.
	undivided bool
}

// Beside reports whether two places are on the same devices.
func (p Place) Beside(other Place) bool { return p.share.Stage == other.share.Stage }

// Block returns the place of a block that is split by its heads or channels, and by its key heads. If the ranks do not
// divide those, a draft's block stays whole on each rank, which costs only speed.
func (p Place) Block(heads, keyHeads int) Place {
	ranks, draft := p.model.layout.Tensor, p.model.draft
	p.undivided = draft && (heads%ranks != 0 || keyHeads%ranks != 0 && ranks%keyHeads != 0)
	if draft && p.share.Experts > 0 && heads%(ranks*quant.Int8Group) != 0 {
		p.share.Exact = true // so that packing, which is a draft's default, cuts no group
	}
	return p
}

// Own returns how many of the block's heads or channels one device has.
func (p Place) Own(count int) int {
	if p.undivided {
		return count
	}
	return max(count/p.model.layout.Tensor, 1)
}

func (p Place) split(how Split, heads int) Place {
	if !p.undivided {
		p.share.Split, p.share.Heads = how, heads
	}
	return p
}

// ByOutputs splits a matrix by whole heads, or with 0 heads by channels.
func (p Place) ByOutputs(heads int) Place { return p.split(Outputs, heads) }

// ByKeys is ByOutputs for key heads, which several devices may share.
func (p Place) ByKeys(heads int) Place {
	p.share.Shared = true
	return p.ByOutputs(heads)
}

// ByInputs splits the matrix that ends a block, whose results are then summed.
func (p Place) ByInputs(heads int) Place { return p.split(Inputs, heads) }

// AsTable splits a matrix whose results are needed whole.
func (p Place) AsTable() Place { return p.split(Table, 0) }

// AsVector returns the place of a vector that goes with this matrix. It is split if the outputs are.
func (p Place) AsVector() Place {
	if p.share.Split == Outputs {
		p.share.Split = Entries
	} else {
		p.share = Share{Stage: p.share.Stage}
	}
	return p
}

// InExpert returns the place of one among so many routed experts.
func (p Place) InExpert(expert, experts int) Place {
	p.share.Expert, p.share.Experts = expert, experts
	return p
}

// AsExpertVectors returns the place of a matrix with a row for each expert, which goes with this matrix of one expert.
func (p Place) AsExpertVectors() Place {
	p.share.Split = map[Split]Split{Outputs: ExpertEntries, Inputs: ExpertTerms}[p.share.Split]
	return p
}
