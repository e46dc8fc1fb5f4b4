package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/internal/fault"
)

// A report is what -json writes.
type report struct {
	Started   time.Time         `json:"started"`
	Arguments []string          `json:"arguments"`
	Settings  map[string]string `json:"settings"`
	Machine   measure.Machine   `json:"machine"`
	Backend   string            `json:"backend"`
	Tables    []*table          `json:"tables"`
}

func newReport(backend string) *report {
	r := &report{Started: time.Now().UTC(), Arguments: os.Args[1:], Settings: map[string]string{}, Machine: measure.ThisMachine(), Backend: backend}
	flag.VisitAll(func(f *flag.Flag) {
		if value := f.Value.String(); value != "" {
			r.Settings[f.Name] = value
		}
	})
	return r
}

// threads returns the number of threads of all ranks together.
func threads() int {
	layout, _ := model.Layout() // opening the backend has checked it
	return cmp.Or(model.Threads()*layout.Ranks(), runtime.GOMAXPROCS(0))
}

func (r *report) heading() []string {
	s := r.Settings
	return []string{
		fmt.Sprintf("%s, quantize %s", s["model"], s["quantize"]),
		"draft: " + s["draft"],
		fmt.Sprintf("%s; %s", r.Backend, r.Machine),
		fmt.Sprintf("temperature %s, up to %s tokens; median and range, repeats: %s", s["temperature"], s["max-tokens"], s["repeats"]),
	}
}

// add prints tables at once, so that a later mode's failure does not lose them.
func (r *report) add(out io.Writer, tables []*table) (err error) {
	if r.Tables == nil {
		r.Settings["draft"] = cmp.Or(model.WithDraft().Draft, defaultDraft)
		if _, err := fmt.Fprintln(out, strings.Join(r.heading(), "\n")); err != nil {
			return err
		}
	}
	for _, t := range tables {
		r.Tables, err = append(r.Tables, t), errors.Join(err, t.print(out))
	}
	return err
}

func (r *report) save() error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err == nil && *jsonPath != "" {
		err = os.WriteFile(*jsonPath, append(text, '\n'), 0o666)
	}
	if *svgPath != "" {
		err = errors.Join(err, os.WriteFile(*svgPath, drawChart(r.heading(), r.Tables), 0o666))
	}
	return err
}

// checkOutputs finds out before the run whether save will work, and changes no file.
func checkOutputs() error {
	figures, _ := filepath.Abs(*jsonPath) // without a working folder, opening fails below
	chart, _ := filepath.Abs(*svgPath)
	if *jsonPath != "" && *svgPath != "" && figures == chart {
		return errors.New("-json and -svg name the same file")
	}
	return errors.Join(checkOutput("-json", *jsonPath), checkOutput("-svg", *svgPath))
}

func checkOutput(name, path string) error {
	if path == "" {
		return nil
	}
	if path[0] == '-' {
		return fmt.Errorf("%s needs a file's name, and got %s", name, path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		return errors.Join(file.Close(), os.Remove(path))
	}
	if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return fault.In(err, "%s", name)
	}
	output, err := file.Stat()
	for _, set := range dataSets {
		if input, missing := os.Stat(set.path); missing == nil && os.SameFile(input, output) {
			err = fmt.Errorf("%s would overwrite the prompts in %s", name, set.path)
		}
	}
	return errors.Join(err, file.Close())
}
