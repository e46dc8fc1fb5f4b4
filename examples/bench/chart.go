package main

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
)

// These are pixels.
const (
	chartWidth, margin = 720, 16
	barsLeft, barsSpan = 210, 320
	lineHeight         = 20
)

// darkStyle replaces the light colours, which are attributes, for a reader who prefers dark pages.
const darkStyle = `@media (prefers-color-scheme: dark) { svg { fill: #e6edf3 } .card { fill: #0d1117; stroke: #3d444d } .note { fill: #9198a1 } path { stroke: #e6edf3 } }`

// A chart is drawn from the top down.
type chart struct {
	bytes.Buffer
	y int
}

// drawChart draws a bar for each median, with a whisker for the range of the runs, and puts the caption below.
// The background is opaque, so that the chart can be read on a page of any colour.
func drawChart(caption []string, tables []*table) []byte {
	c := &chart{y: margin / 2}
	for _, t := range tables {
		if !t.detail {
			c.panel(t)
		}
	}
	for _, line := range caption {
		c.y -= lineHeight / 4
		c.line(0, 110, `class="note" font-size="11" fill="#57606a"`, line)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" fill="#1f2328">
<style>%[4]s</style>
<rect class="card" width="100%%" height="100%%" rx="6" fill="#fff" stroke="#d0d7de"/>
%[3]s</svg>
`, chartWidth, c.y+margin, c.Bytes(), darkStyle)
}

// panel draws a table's first column. Of a peer's settings, it shows only plain decoding and the fastest.
func (c *chart) panel(t *table) {
	shown, largest := t.columns[0], 0.0
	shown.ranged = false // the whisker shows the range
	rows := slices.DeleteFunc(slices.Clone(t.Rows), func(r row) bool { return t.barLabel(r.Contender) == "" })
	for _, r := range rows {
		largest = max(largest, r.Figures[shown.key].Max)
	}
	x := func(value float64) float64 { return barsLeft + barsSpan*over(value, largest) }
	c.line(0, 75, `font-size="15" font-weight="bold"`, t.Title+": "+shown.heading)
	for i, r := range rows {
		if i == 0 || r.DataSet != rows[i-1].DataSet {
			c.y += lineHeight / 4
			c.line(0, 70, `font-weight="bold"`, r.DataSet)
		}
		c.line(8, 28, "", t.barLabel(r.Contender))
		f := r.Figures[shown.key]
		fmt.Fprintf(&c.Buffer, `<rect x="%d" y="%d" width="%.1f" height="15" fill="%s"/>`+"\n", barsLeft, c.y-12, x(f.Median)-barsLeft, colorOf(r.Contender))
		if len(f.Runs) > 1 {
			fmt.Fprintf(&c.Buffer, `<path d="M%.1f %dv7m0 -3.5H%.1fm0 -3.5v7" fill="none" stroke="#1f2328"/>`+"\n", x(f.Min), c.y-8, x(f.Max))
		}
		c.text(x(f.Max)+6, "", shown.format(f)+speedUp(r))
	}
	c.y += lineHeight * 3 / 4
}

// barLabel returns "" for a contender that the chart leaves out.
func (t *table) barLabel(contender string) string {
	for _, p := range allPeers {
		switch {
		case !p.owns(contender) || contender == p.contender(plain):
		case contender == t.fastest(t.columns[0], p.owns):
			return p.name + " at its fastest"
		default:
			return ""
		}
	}
	if contender == plain || contender == drafted {
		return "eaglet " + contender
	}
	return contender
}

// speedUp compares the speculative engine with the fastest peer or, if no peer ran, with plain decoding.
func speedUp(r row) string {
	for _, ratio := range []column{overBest, overPeer(llama), overPeer(ik), overPlain} {
		if f, ok := r.Figures[ratio.key]; ok && r.Contender == drafted {
			return fmt.Sprintf(" (%.2f× %s)", f.Median, strings.TrimPrefix(ratio.heading, "over "))
		}
	}
	return ""
}

func colorOf(contender string) string {
	switch {
	case llama.owns(contender):
		return "#e69f00"
	case ik.owns(contender):
		return "#d55e00"
	case contender == plain:
		return "#9cc7f2"
	}
	return "#2f81f7"
}

// line starts a new one, and shortens text to the most characters that fit.
func (c *chart) line(indent float64, most int, attributes, text string) {
	if runes := []rune(text); len(runes) > most {
		text = string(runes[:most/2]) + "…" + string(runes[len(runes)-most/2+1:])
	}
	c.y += lineHeight
	c.text(margin+indent, attributes, text)
}

func (c *chart) text(x float64, attributes, text string) {
	fmt.Fprintf(&c.Buffer, `<text x="%.1f" y="%d" %s>`, x, c.y, attributes)
	_ = xml.EscapeText(c, []byte(text)) // a buffer takes every write
	c.WriteString("</text>\n")
}
