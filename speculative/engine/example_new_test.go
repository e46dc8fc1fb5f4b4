package engine_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// parrot is one text in a runtime whose model always gives the same reply.
type parrot struct {
	vocabulary  int
	reply, text []int
}

func (p *parrot) Append(_ context.Context, tokens []int, outputs int) ([]float32, error) {
	p.text = append(p.text, tokens...)
	logits := make([]float32, outputs*p.vocabulary)
	for row := range outputs {
		text := p.text[:len(p.text)-outputs+row+1]
		said := min(len(text), len(p.reply)-1)
		for !slices.Equal(text[len(text)-said:], p.reply[:said]) {
			said--
		}
		logits[row*p.vocabulary+p.reply[said]] = 1
	}
	return logits, nil
}

func (p *parrot) Truncate(_ context.Context, length int) error {
	p.text = p.text[:length]
	return nil
}

func (*parrot) Close() error { return nil }

// Another runtime becomes a target, passes the check, and answers a chat.
func ExampleNew() {
	const dir = "../chat/testdata/smollm2" // a checkpoint's folder
	tokenizer, err := chat.LoadTokenizer(dir)
	if err != nil {
		log.Fatal(err)
	}
	template, err := chat.LoadTemplate(dir, tokenizer)
	if err != nil {
		log.Fatal(err)
	}
	reply, err := tokenizer.EncodeBare("Pieces of eight!<|im_end|>")
	if err != nil {
		log.Fatal(err)
	}
	target := speculative.SessionTarget{
		Vocabulary: tokenizer.Vocabulary(), MaxContext: 1000, BitExact: true,
		NewSession: func(context.Context) (speculative.Session, error) {
			return &parrot{vocabulary: tokenizer.Vocabulary(), reply: reply}, nil
		},
	}
	ctx := context.Background()
	fmt.Println(spectest.CheckTarget(ctx, target))

	e, err := engine.New(target, engine.Config{Tokenizer: tokenizer, Template: template})
	if err != nil {
		log.Fatal(err)
	}
	for delta, err := range e.Chat(ctx, []chat.Message{{Role: "user", Content: "Hello"}}, engine.Request{}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(delta.Text)
	}
	fmt.Println("", e.Close())
	// Output:
	// <nil>
	// Pieces of eight! <nil>
}
