package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/examples/internal/cli"
)

type llamaOptions struct{ server, model, draft, settings, arguments string }

func llamaFlags() *llamaOptions {
	o := new(llamaOptions)
	flag.StringVar(&o.server, "llama-server", "", "`path` of llama.cpp's llama-server, to run on loopback for comparison")
	flag.StringVar(&o.model, "llama-model", "", "the model as a GGUF `file`")
	flag.StringVar(&o.draft, "llama-draft", "", "the draft as a GGUF `file`")
	flag.StringVar(&o.settings, "llama-settings", "plain,3:0,7:0.5", "settings to try, each plain or most proposals:least probability")
	flag.StringVar(&o.arguments, "llama-args", "", "more `arguments` for every llama-server, separated by spaces")
	return o
}

func (o *llamaOptions) check() error {
	if (o.server == "") != (o.model == "") || o.server == "" && o.draft+o.arguments != "" {
		return errors.New("-llama-server and -llama-model go together, and -llama-draft and -llama-args need both")
	}
	if o.draft == "" && cli.IsSet("llama-settings") && (o.server == "" || o.settings != plain) {
		return errors.New("-llama-settings needs -llama-draft")
	}
	settings := o.settingsToRun()
	for i, setting := range settings {
		if _, err := o.draftArguments(setting); err != nil {
			return err
		}
		if slices.Contains(settings[:i], setting) {
			return fmt.Errorf("-llama-settings has %q twice", setting)
		}
	}
	return nil
}

func (o *llamaOptions) settingsToRun() []string {
	if o.draft == "" {
		return []string{plain}
	}
	return strings.Split(strings.ReplaceAll(o.settings, " ", ""), ",")
}

func (o *llamaOptions) draftArguments(setting string) ([]string, error) {
	if setting == plain {
		return nil, nil
	}
	most, least, _ := strings.Cut(setting, ":")
	least = cmp.Or(least, "0")
	count, countErr := strconv.Atoi(most)
	chance, chanceErr := strconv.ParseFloat(least, 64)
	if countErr != nil || chanceErr != nil || count < 1 || !(chance >= 0 && chance <= 1) {
		return nil, fmt.Errorf("-llama-settings has %q; each is plain, or most proposals:least probability, such as 7:0.5", setting)
	}
	return []string{"--spec-type", "draft-simple", "-md", o.draft, "--spec-draft-n-max", most, "--spec-draft-p-min", least}, nil
}

// start runs a server for each setting, or none without -llama-server. They share the mapped
// model, and each slot has room for the longest prompt and its answer.
func (o *llamaOptions) start(ctx context.Context, settings []string, slots int, sets []dataSet) (servers []*llamaServer, stop func(), err error) {
	if o.server == "" {
		return nil, func() {}, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	stop = func() {
		cancel()
		for _, s := range servers {
			<-s.exited
		}
	}
	const roomForProposals = 256
	longest := 0
	for _, set := range sets {
		for _, p := range set.prompts {
			longest = max(longest, len(p.tokens))
		}
	}
	shared := []string{
		"-m", o.model, "-t", strconv.Itoa(threads()), "--cache-ram", "0",
		"-np", strconv.Itoa(slots), "-c", strconv.Itoa(slots * (longest + *maxTokens + roomForProposals)),
	}
	for _, setting := range settings {
		progress("starting %s%s", llamaPrefix, setting)
		drafting, _ := o.draftArguments(setting) // which check has passed
		s, err := startLlama(ctx, o.server, slices.Concat(shared, drafting, strings.Fields(o.arguments)))
		if err == nil {
			s.name, servers = llamaPrefix+setting, append(servers, s)
			err = s.awaitHealth(ctx)
		}
		if err != nil {
			stop()
			return nil, nil, fmt.Errorf("%s%s: %w", llamaPrefix, setting, err)
		}
	}
	return servers, stop, nil
}
