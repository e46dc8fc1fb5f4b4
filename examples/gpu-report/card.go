package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/backendtest"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/hip"
)

type vendor struct {
	name    string
	devices func(library string) ([]backend.GPU, error)
	open    func(backend.GPUOptions) (backend.Backend, error)
}

var vendors = []vendor{{"cuda", cuda.Devices, cuda.New}, {"hip", hip.Devices, hip.New}}

// A card is the GPU under test, with the way to open it.
type card struct {
	backend.GPU
	open    func(backend.GPUOptions) (backend.Backend, error)
	options backend.GPUOptions
	// peers are the indices of the other cards with its chip, and so with its arithmetic.
	peers []int
}

// chooseCard lists the cards of all vendors, and returns the first that fits the flags.
func (r *report) chooseCard(name string, options backend.GPUOptions) (chosen card, err error) {
	for _, v := range vendors {
		library := ""
		if v.name == name {
			library = options.Library
		}
		gpus, err := v.devices(library)
		if err != nil {
			r.printf("%s\n", strings.Join(strings.Fields(err.Error()), " ")) // it begins with the vendor's name
		}
		for i, gpu := range gpus {
			note := ""
			if gpu.Unusable != nil {
				note = "; unusable: " + gpu.Unusable.Error()
			} else if chosen.open == nil && i == options.Device && (name == "auto" || name == v.name) {
				chosen, note = card{gpu, v.open, options, peersOf(gpus, i)}, "; under test"
			}
			r.printf("%s %d: %s, %s, %.1f GB%s\n", v.name, i, gpu.Name, gpu.Chip, float64(gpu.Memory)/1e9, note)
		}
	}
	if chosen.open == nil {
		return chosen, fmt.Errorf("no usable GPU for -backend %s and -device %d", name, options.Device)
	}
	return chosen, nil
}

func peersOf(gpus []backend.GPU, own int) (peers []int) {
	for i, gpu := range gpus {
		if i != own && gpu.Unusable == nil && gpu.Chip == gpus[own].Chip {
			peers = append(peers, i)
		}
	}
	return peers
}

// use opens the card for the length of a call. Only one backend fits on it at a time.
func (c card) use(work func(backend.Backend) error) error {
	b, err := c.open(c.options)
	if err != nil {
		return err
	}
	return errors.Join(work(b), b.Close())
}

// A rig opens a backend for the length of a call. If watch is set, it sees the first device's routing.
type rig func(watch *router, work func(backend.Backend) error) error

func (c card) rig(watch *router, work func(backend.Backend) error) error {
	return c.use(func(b backend.Backend) error { return work(watch.over(b)) })
}

func (c card) withGraphs(graphs bool) card {
	c.options.NoGraphs = !graphs
	return c
}

// checkOpening fails if a kernel had to be replaced. The results are then still right, but slow.
func (r *report) checkOpening(context.Context) error {
	var warnings strings.Builder
	c := r.card
	c.options.Logger = slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return c.use(func(b backend.Backend) error {
		if r.printf("%s\n%s", b.Name(), &warnings); warnings.Len() > 0 {
			return errors.New("some kernels disagree with their plain fallbacks")
		}
		return nil
	})
}

func (r *report) checkConformance(ctx context.Context) error {
	return r.card.use(func(b backend.Backend) error {
		ran, failed := 0, 0
		err := backendtest.Check(ctx, b, backendtest.Options{MatrixUnits: true, Only: r.checks, Report: func(_ string, err error) {
			if ran++; err != nil {
				failed++
				r.printf("%v\n", err)
			}
		}})
		r.printf("ran %d of %d checks\n", ran, len(backendtest.Parts(b)))
		if failed > 0 {
			return fmt.Errorf("%d of them failed", failed)
		}
		return err
	})
}
