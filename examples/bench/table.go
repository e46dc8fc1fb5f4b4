package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/eaglet/eaglet/examples/internal/measure"
)

// A table holds figures by data set and contender. Text, JSON and the chart are all made from it.
type table struct {
	Name  string   `json:"name"`
	Title string   `json:"title"`
	Rows  []row    `json:"rows"`
	Notes []string `json:"notes,omitempty"`
	// The chart shows the first column, unless the table is a detail of another.
	columns []column
	detail  bool
}

type row struct {
	DataSet   string            `json:"data_set"`
	Contender string            `json:"contender"`
	Figures   map[string]figure `json:"figures"`
}

// A column names a figure in JSON and in text. The text shows the range of the runs only if ranged is set.
type column struct {
	key, heading string
	decimals     int
	ranged       bool
}

// A figure sums up the runs of one measurement.
type figure struct {
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Runs   []float64 `json:"runs"`
}

func (t *table) addRow(dataSet, contender string) row {
	t.Rows = append(t.Rows, row{dataSet, contender, map[string]figure{}})
	return t.Rows[len(t.Rows)-1]
}

// add appends runs, of which there must be at least one, to a figure.
func (r row) add(c column, runs ...float64) {
	runs = append(r.Figures[c.key].Runs, runs...)
	r.Figures[c.key] = figure{measure.Median(runs), slices.Min(runs), slices.Max(runs), runs}
}

func (c column) format(f figure) string {
	switch {
	case f.Runs == nil:
		return "-"
	case c.ranged && len(f.Runs) > 1:
		return fmt.Sprintf("%.*f (%.*f-%.*f)", c.decimals, f.Median, c.decimals, f.Min, c.decimals, f.Max)
	}
	return fmt.Sprintf("%.*f", c.decimals, f.Median)
}

// print leaves out the columns that no row has.
func (t *table) print(out io.Writer) error {
	lines := []string{"data set\tcontender"}
	for _, r := range t.Rows {
		lines = append(lines, r.DataSet+"\t"+r.Contender)
	}
	for _, c := range t.columns {
		if !slices.ContainsFunc(t.Rows, func(r row) bool { return r.Figures[c.key].Runs != nil }) {
			continue
		}
		lines[0] += "\t" + c.heading
		for i, r := range t.Rows {
			lines[1+i] += "\t" + c.format(r.Figures[c.key])
		}
	}
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprintf(aligned, "\n%s\n%s\n", t.Title, strings.Join(append(lines, t.Notes...), "\n")); err != nil {
		return err
	}
	return aligned.Flush()
}

// over returns a/b, or 0 if b is 0. A time can be too short for the clock, and JSON has no infinity.
func over(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}
