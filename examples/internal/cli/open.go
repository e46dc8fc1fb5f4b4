package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

// WithEngine opens the backend and the engine, calls use, and closes them.
func (m *Model) WithEngine(ctx context.Context, use func(*engine.Engine) error) error {
	b, err := m.OpenBackend(ctx)
	if err != nil {
		return err
	}
	e, err := m.Open(ctx, b)
	if err == nil {
		err = errors.Join(use(e), e.Close())
	}
	return errors.Join(err, b.Close())
}

// Open opens the engine on b. It shows what was opened on standard error.
func (m *Model) Open(ctx context.Context, b backend.Backend) (*engine.Engine, error) {
	opts := m.WithDraft()
	opts.Backend = b
	if err := CheckPositive(map[string]int64{"max-images": int64(opts.Limits.MaxImages), "max-image-pixels": int64(opts.Limits.MaxImagePixels)}); err != nil {
		return nil, err
	}
	e, err := OpenEngine(ctx, m.Name, opts)
	if err != nil {
		return nil, err
	}
	info := e.Info()
	fmt.Fprintf(os.Stderr, "model: %s on %s\ndraft: %s\n", m.Name, info.Backend, info.Draft)
	if len(info.Skipped) > 0 {
		fmt.Fprintf(os.Stderr, "skipped: %d unused tensors, from %s to %s\n", len(info.Skipped), info.Skipped[0], info.Skipped[len(info.Skipped)-1])
	}
	fmt.Fprintln(os.Stderr)
	return e, nil
}

// OpenEngine is [engine.Open], with downloads, slow loads and later warnings on standard error.
func OpenEngine(ctx context.Context, name string, opts engine.Options) (*engine.Engine, error) {
	var progress ProgressLine
	defer progress.Finish()
	opts.Hub.Progress = func(p engine.Progress) { progress.Update("downloading "+p.Model, p.Done, p.Total) }
	opts.LoadProgress = func(p engine.Progress) { progress.Loading(p.Model, p.Done, p.Total) }
	opts.Logger, opts.Hub.Logger = progress.Logger(), progress.Logger()
	e, err := engine.Open(ctx, name, opts)
	return e, explainCard(err)
}

// OpenTarget opens a model as [OpenEngine] would, but without a draft or an engine. It also returns the folder.
func OpenTarget(ctx context.Context, name string, opts engine.Options) (m *target.Model, dir string, err error) {
	var progress ProgressLine
	defer progress.Finish()
	opts.Hub.Progress = func(p engine.Progress) { progress.Update("downloading "+p.Model, p.Done, p.Total) }
	opts.Hub.Logger = progress.Logger()
	if dir, err = engine.Resolve(ctx, name, opts.Hub); err != nil {
		return nil, "", err
	}
	m, err = target.Open(ctx, dir, target.Options{
		Backend: opts.Backend, Quantize: opts.Quantize, RoundActivations: opts.RoundActivations, CacheType: opts.CacheType,
		Arithmetic: cmp.Or(opts.Arithmetic, backend.ArithmeticAuto), ExpandPrompts: opts.ExpandPrompts,
		Progress: func(done, total int64) { progress.Loading(name, done, total) },
	})
	return m, dir, explainCard(err)
}

// Logits runs a text in one pass, and returns a row of logits for each of its last positions.
func Logits(ctx context.Context, m *target.Model, text []int, last int) (rows [][]float32, err error) {
	sequence, _, err := m.Open(ctx, speculative.SequenceOptions{})
	if err != nil {
		return nil, err
	}
	step := speculative.Step{Sequence: sequence, Tokens: text, Parents: speculative.Chain(speculative.Root, len(text)), Outputs: last}
	result := m.Forward(ctx, []speculative.Step{step})[0]
	err = result.Err
	for i := 0; i < last && err == nil; i++ {
		rows = append(rows, make([]float32, m.Info().Vocabulary))
		err = result.Logits.Read(ctx, i, rows[i])
	}
	return rows, errors.Join(err, sequence.Close())
}
