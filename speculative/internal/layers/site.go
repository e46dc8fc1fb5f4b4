package layers

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/mla"
)

// A Site is where a pass attends.
type Site struct {
	backend.CacheLayer
	expansion *mla.Expansion
	states    backend.Plan
}

// Site plans a batch. The caller must call Release.
func (s *Stack) Site(batch backend.Batch) Site {
	return Site{CacheLayer: backend.CacheLayer{Cache: s.Pages.Cache(), Plan: s.weights.Backend.Plan(batch)}}
}

// ExpandingSite is Site, with the long chains expanded from so many new tokens on. With 0, none are.
func (s *Stack) ExpandingSite(batch backend.Batch, from int) (Site, error) {
	if from == 0 {
		return s.Site(batch), nil
	}
	expansion, err := mla.NewExpansion(s.weights.Backend, s.ownMLA(), batch, mla.ExpansionOptions{MinTokens: from, CacheType: s.cacheType})
	if err != nil {
		return Site{}, err
	}
	site := s.Site(batch)
	site.expansion = expansion
	return site, nil
}

// WithStates adds the scripts of the batch's sequences, in a model with recurrent layers.
func (s *Stack) WithStates(site Site, scripts []backend.Script) Site {
	if s.States != nil {
		site.states = s.States.Plan(scripts)
	}
	return site
}

// Release implements [backend.Resource].
func (s Site) Release() {
	if s.states != nil {
		s.states.Release()
	}
	s.Plan.Release()
	s.expansion.Release()
}

// ExpandFrom is [mla.Config.ExpandFrom], and 0 without latent attention.
func (c Config) ExpandFrom() int {
	if !c.Latent {
		return 0
	}
	return c.mla().ExpandFrom()
}
