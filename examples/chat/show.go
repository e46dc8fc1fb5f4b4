package main

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// show prints an answer as it comes, and returns as much as there was, even with an error.
func show(deltas iter.Seq2[engine.Delta, error]) (chat.Message, *engine.Summary, error) {
	p := printer{answer: os.Stdout, aside: os.Stderr}
	defer p.finish()
	return engine.Collect(func(yield func(engine.Delta, error) bool) {
		deltas(func(delta engine.Delta, err error) bool { return yield(delta, cmp.Or(err, p.add(delta))) })
	})
}

// A printer keeps reasoning apart from the answer.
type printer struct {
	answer, aside io.Writer
	answered      bool
	reasoning     bool // is being printed
}

func (p *printer) add(delta engine.Delta) error {
	if delta.Reasoning != "" && !p.reasoning {
		p.reasoning, delta.Reasoning = true, "[reasoning]\n"+delta.Reasoning
	}
	_, _ = io.WriteString(p.aside, delta.Reasoning)
	if delta.Text != "" {
		p.answered = true
		p.endReasoning()
	}
	_, err := io.WriteString(p.answer, delta.Text)
	return err
}

func (p *printer) endReasoning() {
	if p.reasoning {
		p.reasoning = false
		_, _ = fmt.Fprint(p.aside, "\n[end of reasoning]\n")
	}
}

func (p *printer) finish() {
	if p.endReasoning(); p.answered {
		_, _ = fmt.Fprintln(p.answer)
	}
}
