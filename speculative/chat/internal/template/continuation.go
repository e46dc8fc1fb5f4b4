package template

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// renderOpen renders a conversation up to the end of its last message's text. Like transformers, it puts
// a tag and a space after that text, and cuts there. A template that trims the space trims the text too.
func (t *Template) renderOpen(ctx context.Context, messages []message.Message, opts Options) (string, error) {
	messages = slices.Clone(messages)
	last, tag := &messages[len(messages)-1], rand.Text()
	inReasoning := last.Continuation() == message.InReasoning
	if err := checkContinued(*last, t.dialect.answers.Reasons); err != nil {
		return "", err
	}
	text := &last.Content
	switch {
	case inReasoning:
		text = &last.Reasoning
	default:
		last.Parts = slices.Clone(last.Parts)
		for i, part := range last.Parts {
			if part.IsImage() {
				text = nil
			} else if i == 0 || part.Text != "" {
				text = &last.Parts[i].Text
			}
		}
		if text == nil {
			last.Parts = append(last.Parts, message.Part{})
			text = &last.Parts[len(last.Parts)-1].Text
		}
	}
	open := *text
	*text += tag + " "
	opts.NoGenerationPrompt = true
	rendered, err := t.render(ctx, messages, opts)
	if err != nil {
		return "", err
	}
	at := strings.LastIndex(rendered, tag)
	switch {
	case at < 0 && inReasoning:
		return t.renderThought(ctx, messages[:len(messages)-1], opts, open)
	case at < 0 || at != strings.Index(rendered, tag) || !strings.Contains(t.seal.Strip(rendered[:at]), strings.TrimSpace(open)):
		return "", errors.New("the last message cannot be continued, since the chat template does not print it once as it is")
	case !strings.HasPrefix(rendered[at:], tag+" "):
		return strings.TrimRightFunc(rendered[:at], unicode.IsSpace), nil
	}
	return rendered[:at], nil
}

// checkContinued refuses a message that no answer can be the rest of.
func checkContinued(last message.Message, reasons bool) error {
	switch inReasoning := last.Continuation() == message.InReasoning; {
	case len(last.ToolCalls) > 0:
		return errors.New("the last message cannot be continued, since it has tool calls")
	case inReasoning && last.Role != "assistant":
		return errors.New("the last message cannot be continued within its reasoning, since it is not the assistant's")
	case inReasoning && !reasons:
		return errors.New("the last message cannot be continued within its reasoning, since the chat template has none")
	}
	return nil
}

// renderThought is for a template that drops the last turn's reasoning, as Kimi's do. It puts that
// where the model wrote it, after the prompt for the turn.
func (t *Template) renderThought(ctx context.Context, earlier []message.Message, opts Options, thought string) (rendered string, err error) {
	if opts.NoGenerationPrompt, opts.ContinueFinalMessage = false, false; len(earlier) > 0 {
		rendered, err = t.render(ctx, earlier, opts)
	}
	if err == nil && !strings.HasSuffix(strings.TrimSpace(rendered), t.seal.Apply(tokenizer.ThinkBegin)) {
		err = errors.New("the last message cannot be continued within its reasoning, since the chat template neither prints nor opens any")
	}
	return rendered + thought, err
}
