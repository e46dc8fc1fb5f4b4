package main

import (
	"encoding/xml"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestSpeedUpsPairRunsWithOneSettingOfLlama(t *testing.T) {
	speeds := new(table)
	own := speeds.addRow("code", drafted)
	own.add(decodeSpeed, 30, 20, 80)
	speeds.addRow("code", plain).add(decodeSpeed, 10, 10, 20)
	speeds.addRow("code", llama.contender("3:0")).add(decodeSpeed, 10, 20, 40)
	speeds.addRow("code", llama.contender("7:0")).add(decodeSpeed, 99, 99, 99)
	speeds.addRow(allSets, llama.contender("3:0")).add(decodeSpeed, 9, 9, 9)
	speeds.addRow(allSets, llama.contender("7:0")).add(decodeSpeed, 8, 8, 8)
	speeds.compare(decodeSpeed)
	require.Equal(t, "3.000 (2.000-4.000)", overPlain.format(own.Figures[overPlain.key]))
	require.Equal(t, []float64{3, 1, 2}, own.Figures[overPeer(llama).key].Runs)
	require.NotContains(t, speeds.Rows[1].Figures, overPeer(llama).key)
}

func TestTheShareOfBandwidth(t *testing.T) {
	m, p := &memory{token: engine.Work{WeightsRead: 1e9, CacheRead: 1e6}}, &prompt{tokens: make([]int, 95)}
	figuresAt := func(bandwidth float64) map[string]figure {
		run := trial{[]speculative.Stats{{Rounds: 9, DecodeTime: time.Second}}, bandwidth}
		return m.table("", []dataSet{{prompts: []*prompt{p}}}, trials{p: {run}}).Rows[0].Figures
	}
	require.InDelta(t, 90, figuresAt(10e9)[weightShare.key].Median, 1e-9)
	require.InDelta(t, 99, figuresAt(10e9)[readShare.key].Median, 1e-9)
	// A GPU is not compared with the host's memory.
	require.InDelta(t, 9.9, figuresAt(m.measure())[readSpeed.key].Median, 1e-9)
	require.NotContains(t, figuresAt(m.measure()), readShare.key)
}

func TestTheChartScalesBarsAndKeepsNamesAsText(t *testing.T) {
	const name = `<script>"Q&A"</script>`
	speeds := &table{columns: []column{decodeSpeed}}
	speeds.addRow(name+"\x00", plain).add(decodeSpeed, 10)
	speeds.addRow(name+"\x00", drafted).add(decodeSpeed, 15, 20, 40)
	var svg struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
		Whiskers []struct{} `xml:"path"`
	}
	require.NoError(t, xml.Unmarshal(drawChart([]string{name}, []*table{speeds, {detail: true}}), &svg))
	require.Subset(t, svg.Texts, []string{name, name + "\ufffd", "20.00"})
	require.Equal(t, []string{"80.0", "160.0"}, []string{svg.Rects[1].Width, svg.Rects[2].Width})
	require.Len(t, svg.Whiskers, 1)
}

func TestTheChartShowsEachPeerPlainAndAtItsFastest(t *testing.T) {
	speeds := &table{Title: "Decoding", columns: []column{decodeSpeed}}
	for i, name := range []string{plain, drafted, ik.contender(plain), ik.contender("3:0"), ik.contender("7:0.5")} {
		speeds.addRow("code", name).add(decodeSpeed, []float64{20, 60, 10, 40, 30}[i])
	}
	speeds.compare(decodeSpeed)
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(drawChart(nil, []*table{speeds}), &svg))
	require.Equal(t, []string{
		"Decoding: tokens/s", "code", "eaglet plain", "20.00", "eaglet speculative", "60.00 (1.50× ik_llama.cpp)",
		"ik_llama.cpp plain", "10.00", "ik_llama.cpp at its fastest", "40.00",
	}, svg.Texts)
}
