package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

type report struct {
	engines engines
	passes  *passes
	peers   []*llamaServer
}

func (r *report) contenders() []string {
	names := []string{plain: "plain", drafted: "speculative"}
	for _, peer := range r.peers {
		names = append(names, peer.name)
	}
	return names
}

// figures are one contender's medians over the repeats, each repeat summed over some prompts.
type figures struct{ decode, prefill, accLen, accRate float64 }

func figuresOf(prompts []*prompt, contender int) figures {
	var decode, prefill, accLen, accRate []float64
	for repeat := range *repeats {
		var total speculative.Stats
		tokens := 0
		for _, p := range prompts {
			total.Add(p.runs[repeat][contender])
			tokens += len(p.tokens)
		}
		decode, prefill = append(decode, cli.Speed(total)), append(prefill, float64(tokens)/total.Prefill.Seconds())
		accLen, accRate = append(accLen, total.AccLen()), append(accRate, total.AccRate())
	}
	return figures{measure.Median(decode), measure.Median(prefill), measure.Median(accLen), measure.Median(accRate)}
}

func (r *report) print(out io.Writer) error {
	var all []*prompt
	for _, set := range dataSets {
		all = append(all, set.prompts...)
	}
	sets := dataSets
	if len(sets) > 1 {
		sets = append(slices.Clip(sets), dataSet{"all", all})
	}
	info := r.engines[drafted].Info()
	text := fmt.Sprintf("%s on %s\ndraft: %s\ngreedy, up to %d tokens, median of %d\n\n", model.Name, info.Backend, info.Draft, *maxTokens, *repeats)
	text += "data set\tdecoder\ttokens/s\tover plain\tAccLen\tAccRate\tprefill tokens/s\n"
	for _, set := range sets {
		base := figuresOf(set.prompts, plain)
		if base.decode == 0 {
			return fmt.Errorf("every answer to %s ended at its first token, so there is nothing to time; try -ignore-eos", set.name)
		}
		for i, name := range r.contenders() {
			f := figuresOf(set.prompts, i)
			text += fmt.Sprintf("%s\t%s\t%.2f\t%.3f\t%.2f\t%.2f\t%.1f\n", set.name, name, f.decode, f.decode/base.decode, f.accLen, f.accRate, f.prefill)
		}
	}
	text += "\n" + r.machineLines(figuresOf(all, plain)) + r.peerLines(all)

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text); err != nil {
		return err
	}
	return table.Flush()
}

// memoryLine compares decoding with the memory's own speed, as far as each is known.
func (r *report) memoryLine(base figures) string {
	read := base.decode * float64(r.passes.weightBytes)
	known := model.Options.Quantize == quant.None && read > 0
	decoding := fmt.Sprintf("plain decoding reads weights at %.1f GB/s", read/1e9)
	if r.passes.probe == nil {
		if !known {
			return ""
		}
		return decoding + "\n"
	}
	bandwidth := measure.Median(r.passes.bandwidths)
	text := fmt.Sprintf("memory reads at %.1f GB/s", bandwidth/1e9)
	if known {
		text += fmt.Sprintf("; %s (%.0f%%)", decoding, 100*read/bandwidth)
	}
	return text + "\n"
}

func (r *report) machineLines(base figures) string {
	text := r.memoryLine(base)
	for i, rows := range passRows {
		seconds := measure.Median(r.passes.seconds[i])
		text += fmt.Sprintf("%d-row pass: %.1f ms (%.2f times one row)\n", rows, 1e3*seconds, seconds/measure.Median(r.passes.seconds[0]))
	}
	return text
}

func (r *report) peerLines(prompts []*prompt) string {
	if len(r.peers) == 0 {
		return ""
	}
	best := ours
	for i := ours; i < ours+len(r.peers); i++ {
		if figuresOf(prompts, i).decode > figuresOf(prompts, best).decode {
			best = i
		}
	}
	own, peer := figuresOf(prompts, drafted), figuresOf(prompts, best)
	return fmt.Sprintf("speculative decoding is %.2f times %s, its fastest here; prefill is %.2f times that one's\n",
		own.decode/peer.decode, r.contenders()[best], own.prefill/peer.prefill)
}
