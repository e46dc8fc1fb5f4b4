package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
)

// A peer is another inference engine, whose llama-server runs next to eaglet.
type peer struct {
	name     string
	key      string // in its flags and in JSON
	drafting func(most, least string) []string

	server, model, draft, settings, arguments string
}

var (
	llama = &peer{name: "llama.cpp", key: "llama", drafting: func(most, least string) []string {
		return []string{"--spec-type", "draft-simple", "--spec-draft-n-max", most, "--spec-draft-p-min", least}
	}}
	ik = &peer{name: "ik_llama.cpp", key: "ik", drafting: func(most, least string) []string {
		return []string{"--spec-type", "draft:n_max=" + most + ",p_min=" + least}
	}}
	allPeers = []*peer{llama, ik}
)

const settingsUsage = `Each is plain, or N:P to draft up to N tokens of at least probability P,
or a lookup as the server's --spec-type names it, such as ngram-mod, with + in place of a comma.`

func (p *peer) declareFlags() {
	flag.StringVar(&p.server, p.key+"-server", "", "`path` of "+p.name+"'s llama-server, to run on loopback for comparison")
	flag.StringVar(&p.model, p.key+"-model", "", p.name+"'s model, as a GGUF `file`")
	flag.StringVar(&p.draft, p.key+"-draft", "", p.name+"'s draft, as a GGUF `file`")
	flag.StringVar(&p.settings, p.key+"-settings", "plain,3:0,7:0.5", "the `settings` of "+p.name+" to try, separated by commas; without -"+p.key+"-draft the default is plain\n"+settingsUsage)
	flag.StringVar(&p.arguments, p.key+"-args", "", "more `arguments` for each of "+p.name+"'s servers, separated by spaces")
}

func (p *peer) check() error {
	if (p.server == "") != (p.model == "") || p.server == "" && p.draft+p.arguments != "" {
		return fmt.Errorf("-%[1]s-server and -%[1]s-model go together, and -%[1]s-draft and -%[1]s-args need both", p.key)
	}
	if p.draft == "" && cli.IsSet(p.key+"-settings") && (p.server == "" || slices.ContainsFunc(p.settingsToRun(), needsDraft)) {
		return fmt.Errorf("-%[1]s-settings needs -%[1]s-draft", p.key)
	}
	if p.server != "" && (*history > 0 || *timer || *besideOne) {
		return fmt.Errorf("-history, -timer and -beside-one do not run %s, so leave out -%s-server", p.name, p.key)
	}
	settings := p.settingsToRun()
	for i, setting := range settings {
		if _, err := p.draftArguments(setting); err != nil {
			return err
		}
		if slices.Contains(settings[:i], setting) {
			return fmt.Errorf("-%s-settings has %q twice", p.key, setting)
		}
	}
	return nil
}

func (p *peer) settingsToRun() []string {
	if p.draft == "" && !cli.IsSet(p.key+"-settings") {
		return []string{plain}
	}
	return strings.Split(strings.ReplaceAll(p.settings, " ", ""), ",")
}

// needsDraft is false for plain and for the peers' lookups, which are named as their --spec-type.
func needsDraft(setting string) bool {
	return setting != plain && !strings.HasPrefix(setting, "ngram-") && !strings.HasPrefix(setting, "suffix")
}

func (p *peer) draftArguments(setting string) ([]string, error) {
	if setting == plain {
		return nil, nil
	} else if !needsDraft(setting) {
		return []string{"--spec-type", strings.ReplaceAll(setting, "+", ",")}, nil // commas separate the settings
	}
	most, least, _ := strings.Cut(setting, ":")
	least = cmp.Or(least, "0")
	count, countErr := strconv.Atoi(most)
	chance, chanceErr := strconv.ParseFloat(least, 64)
	if countErr != nil || chanceErr != nil || count < 1 || !(chance >= 0 && chance <= 1) {
		return nil, fmt.Errorf("-%s-settings has %q; each is plain, a lookup such as ngram-simple, or N:P, such as 7:0.5, to draft up to N tokens of at least probability P", p.key, setting)
	}
	return append(p.drafting(most, least), "-md", p.draft), nil
}

// contender names the peer at one setting.
func (p *peer) contender(setting string) string { return p.name + " " + setting }

func (p *peer) owns(contender string) bool { return strings.HasPrefix(contender, p.contender("")) }

func plainOnly(*peer) []string { return []string{plain} }

// startPeers runs a server for each setting of each peer that the flags name.
// Each slot has room for the longest prompt and its answer.
func startPeers(ctx context.Context, settings func(*peer) []string, slots int, sets []dataSet) (servers []*peerServer, stop func(), err error) {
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
		"-t", strconv.Itoa(threads()), "--cache-ram", "0",
		"-np", strconv.Itoa(slots), "-c", strconv.Itoa(slots * (longest + *maxTokens + roomForProposals)),
	}
	for _, p := range allPeers {
		if p.server == "" {
			continue
		}
		for _, setting := range settings(p) {
			name := p.contender(setting)
			progress("starting %s", name)
			drafting, _ := p.draftArguments(setting) // check has accepted the setting
			s, err := startServer(ctx, p.server, slices.Concat([]string{"-m", p.model}, shared, drafting, strings.Fields(p.arguments)))
			if err == nil {
				s.name, servers = name, append(servers, s)
				err = s.awaitHealth(ctx)
			}
			if err != nil {
				stop()
				return nil, nil, fault.In(err, "%s", name)
			}
		}
	}
	return servers, stop, nil
}
