package main

import (
	"bytes"
	"encoding/xml"
	"fmt"
)

// These are pixels.
const (
	chartWidth, margin = 680, 16
	barsLeft, barsSpan = 170, 320
	lineHeight         = 18
)

// A chart is drawn from the top down.
type chart struct {
	bytes.Buffer
	y int
}

// drawChart gives each row a labelled bar, with a whisker from its least run to its most.
// The background is opaque, since an image cannot know the colour of its page.
func drawChart(heading []string, tables []*table) []byte {
	c := &chart{y: margin / 2}
	for _, line := range heading {
		c.line(0, 100, `font-size="11" fill="#57606a"`, line)
	}
	for _, t := range tables {
		if !t.detail {
			c.panel(t)
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" rx="6" fill="#fff" stroke="#d0d7de"/>
%[3]s</svg>
`, chartWidth, c.y+margin, c.Bytes())
}

func (c *chart) panel(t *table) {
	shown, largest := t.columns[0], 0.0
	for _, r := range t.Rows {
		largest = max(largest, r.Figures[shown.key].Max)
	}
	x := func(value float64) float64 { return barsLeft + barsSpan*over(value, largest) }
	c.y += lineHeight / 2
	c.line(0, 80, `font-size="13" font-weight="bold"`, t.Title+": "+shown.heading)
	for i, r := range t.Rows {
		if i == 0 || r.DataSet != t.Rows[i-1].DataSet {
			c.y += lineHeight / 4
			c.line(0, 70, `font-weight="bold"`, r.DataSet)
		}
		c.line(8, 21, "", r.Contender)
		f := r.Figures[shown.key]
		fmt.Fprintf(&c.Buffer, `<rect x="%d" y="%d" width="%.1f" height="13" fill="%s"/>`+"\n", barsLeft, c.y-11, x(f.Median)-barsLeft, colorOf(r.Contender))
		if len(f.Runs) > 1 {
			fmt.Fprintf(&c.Buffer, `<path d="M%.1f %dv7m0 -3.5H%.1fm0 -3.5v7" fill="none" stroke="#1f2328"/>`+"\n", x(f.Min), c.y-8, x(f.Max))
		}
		c.text(x(f.Max)+6, "", shown.format(f))
	}
}

func colorOf(contender string) string {
	switch {
	case llama.owns(contender):
		return "#e69f00"
	case ik.owns(contender):
		return "#d55e00"
	case contender == plain:
		return "#a8b1bb"
	}
	return "#4c9be8"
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
