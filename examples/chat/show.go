package main

import (
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// show prints an answer as it comes, and returns as much as there was, even with an error.
func show(deltas iter.Seq2[engine.Delta, error]) (chat.Message, *engine.Summary, error) {
	p := printer{answer: os.Stdout, aside: os.Stderr, reply: chat.Message{Role: "assistant"}}
	defer p.finish()
	var summary *engine.Summary
	for delta, err := range deltas {
		if err == nil {
			err = p.add(delta)
		}
		if err != nil {
			return p.reply, nil, err
		}
		summary = delta.Summary
	}
	return p.reply, summary, nil
}

// A printer keeps reasoning apart from the answer.
type printer struct {
	answer, aside io.Writer
	reply         chat.Message
	reasoning     bool // is being printed
}

func (p *printer) add(delta engine.Delta) error {
	p.reply.Reasoning += delta.Reasoning
	p.reply.Content += delta.Text
	if delta.Reasoning != "" && !p.reasoning {
		p.reasoning, delta.Reasoning = true, "[reasoning]\n"+delta.Reasoning
	}
	_, _ = io.WriteString(p.aside, delta.Reasoning)
	if delta.Text != "" {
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
	if p.endReasoning(); p.reply.Content != "" {
		_, _ = fmt.Fprintln(p.answer)
	}
}
