package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func familyNames() string {
	var names []string
	for _, f := range madeup.Families {
		names = append(names, f.Name)
	}
	return strings.Join(names, ", ")
}

// timeFamilies times the whole models that -family names. With -repeats 0, it only writes them.
func timeFamilies(ctx context.Context) error {
	chosen := slices.DeleteFunc(slices.Clone(madeup.Families), func(f madeup.Family) bool { return *family != "all" && f.Name != *family })
	if len(chosen) == 0 {
		return fmt.Errorf("-family is %q; the choices are %s and all", *family, familyNames())
	}
	if *repeats == 0 {
		for _, f := range chosen {
			if err := withModel(f, func(string) error { return nil }); err != nil {
				return err
			}
		}
		return nil
	}
	text, probe := "family\tweights\tMB a token\ttokens/s\tof bandwidth\tprompt, tokens/s\tbandwidth, GB/s\n", measure.NewBandwidthProbe(*threads)
	for _, f := range chosen {
		err := withModel(f, func(dir string) error {
			for _, repack := range []bool{false, true} {
				row, err := timeModel(ctx, dir, probe, repack)
				if err != nil {
					return err
				}
				text += f.Name + "\t" + row
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return printTable(text)
}

// withModel calls use with the family's folder, which is temporary without -keep.
func withModel(f madeup.Family, use func(dir string) error) (err error) {
	kept := filepath.Join(*keep, f.Name)
	if *keep != "" {
		if _, err := os.Stat(kept); err == nil {
			return use(kept)
		}
		if err := os.MkdirAll(*keep, 0o755); err != nil {
			return err
		}
	}
	dir, err := os.MkdirTemp(*keep, f.Name+"-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := f.Write(dir); err != nil {
		return err
	}
	if runtime.GC(); *keep == "" {
		return use(dir)
	}
	if err := os.Rename(dir, kept); err != nil { // only now, so that no later run finds half a model
		return err
	}
	return use(kept)
}

// inPlace leaves weights in their files, as the backend does with a model that is too large to repack.
type inPlace struct{ *cpu.Backend }

func (b inPlace) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	opts.Evict = nil
	return b.Backend.Load(m, opts)
}

// timeModel returns a row of the table. It counts the bytes of the file, though repacked BF16 is a quarter smaller.
func timeModel(ctx context.Context, dir string, probe *measure.BandwidthProbe, repack bool) (row string, err error) {
	opts, form := engine.Options{Draft: engine.DraftNone, Arithmetic: arithmetic}, "repacked"
	plan, err := engine.NewPlan(ctx, dir, opts, engine.Devices{})
	if err != nil {
		return "", err
	}
	work := plan.Ranks[0].Plain
	bytes := float64(work.WeightsRead + work.States + work.CacheBytes(int64(*promptTokens)))

	b, err := cpu.New(cpu.Options{Threads: *threads, Instructions: cpu.Instructions(*instructions), RepackAtOnce: true})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if opts.Backend = b; !repack {
		opts.Backend, form = inPlace{b}, "in the file"
	}
	e, err := engine.Open(ctx, dir, opts)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, e.Close()) }()

	var speeds, shares, prompts, bandwidths []float64
	for repeat := range 1 + *repeats {
		stats, err := answer(ctx, e)
		if err != nil {
			return "", err
		}
		if repeat > 0 { // the first reads the file
			speed, bandwidth := float64(stats.Rounds)/stats.DecodeTime.Seconds(), probe.Measure()
			speeds, shares, bandwidths = append(speeds, speed), append(shares, bytes*speed/bandwidth), append(bandwidths, bandwidth)
			prompts = append(prompts, float64(*promptTokens-stats.Reused)/stats.PrefillTime.Seconds())
		}
	}
	return fmt.Sprintf("%s\t%.0f\t%.1f\t%.0f%%\t%.0f\t%.1f\n", form, bytes/1e6,
		measure.Median(speeds), 100*measure.Median(shares), measure.Median(prompts), measure.Median(bandwidths)/1e9), nil
}

// answer samples after a random prompt, so that the tokens spread over the experts.
func answer(ctx context.Context, e *engine.Engine) (stats speculative.Stats, err error) {
	const answerTokens = 9
	prompt := make([]int, *promptTokens)
	for i := range prompt {
		prompt[i] = rand.IntN(e.Info().Vocabulary)
	}
	request := engine.Request{
		MaxTokens: answerTokens, IgnoreEnd: true, Sampling: &speculative.Sampling{Temperature: 1, Seed: rand.Uint64()},
		Ended: func(s engine.Summary) { stats = s.Stats },
	}
	for _, failure := range e.GenerateTokens(ctx, prompt, request) {
		err = errors.Join(err, failure)
	}
	return stats, err
}
