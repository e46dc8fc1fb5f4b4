package main

import (
	"cmp"
	"fmt"

	"github.com/eaglet/eaglet/quant"
)

// The goals are shares of the card's peak, but for the cost of four rows, which is in units of one row's.
const (
	prefillGoal  = 0.40
	fourRowsGoal = 1.15
	noGoal       = 0
)

var oneRowGoals = map[quant.Format]float64{quant.BF16: 0.80, quant.Int4: 0.65, quant.MXFP4: 0.65, quant.NVFP4: 0.65}

// roundGoals are the milliseconds of one rank's round on a roundGoalCard, at each of the two contexts.
var roundGoals = [2]float64{5, 7}

const roundGoalCard = "NVIDIA H200"

// A peak is what a card reads from its memory, and computes in dense BF16, in a second. 0 is unknown.
type peak struct{ gigabytes, teraflops float64 }

// publishedPeaks has the makers' figures. Names must match whole, since variants of a card differ.
var publishedPeaks = map[string]peak{
	"NVIDIA A100-SXM4-80GB": {2039, 312},
	"NVIDIA L40S":           {864, 362},
	"NVIDIA H100 80GB HBM3": {3350, 989},
	"NVIDIA H200":           {4800, 989},
	"NVIDIA B200":           {7700, 2250},
	"AMD Instinct MI300X":   {5300, 1307},
	"AMD Instinct MI325X":   {6000, 1307},
	"AMD Instinct MI355X":   {8000, 2500},
}

func (p peak) or(other peak) peak {
	return peak{cmp.Or(p.gigabytes, other.gigabytes), cmp.Or(p.teraflops, other.teraflops)}
}

func (p peak) String() string {
	figure := func(value float64, unit, flag string) string {
		if value == 0 {
			return fmt.Sprintf("%s unknown (give %s)", unit, flag)
		}
		return fmt.Sprintf("%g %s", value, unit)
	}
	return figure(p.gigabytes, "GB/s", "-peak-bandwidth") + ", " + figure(p.teraflops, "TFLOP/s", "-peak-tflops")
}

// These head the cells of [report.bandwidth] and [report.arithmetic].
const bandwidthHeadings, arithmeticHeadings = "GB/s\tof peak\tgoal", "TFLOP/s\tof peak\tgoal"

func (r *report) bandwidth(bytes int, seconds, goal float64) string {
	return r.rate(float64(bytes)/seconds/1e9, r.peak.gigabytes, goal)
}

// bound gives the microseconds that so many bytes take at the peak.
func (r *report) bound(bytes int) string {
	if r.peak.gigabytes == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f", float64(bytes)/r.peak.gigabytes/1e3)
}

func (r *report) arithmetic(multiplyAdds, seconds, goal float64) string {
	return r.rate(2*multiplyAdds/seconds/1e12, r.peak.teraflops, goal)
}

func (r *report) rate(value, peak, goal float64) string {
	share, verdict := "-", "-"
	if goal != noGoal {
		verdict = fmt.Sprintf("%.0f%%", 100*goal)
	}
	if peak > 0 {
		if share = fmt.Sprintf("%.1f%%", 100*value/peak); goal != noGoal {
			verdict += r.judge(value >= goal*peak)
		}
	}
	return fmt.Sprintf("%.1f\t%s\t%s", value, share, verdict)
}

func (r *report) judge(met bool) string {
	if r.judged++; met {
		return " met"
	}
	r.missed++
	return " MISSED"
}
