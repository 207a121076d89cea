//go:build bench

// Package bench measures imagevault beside a peer, inside the test cluster. A benchmark takes its
// own samples and hands its figures to report. See docs/benchmarks.md.
package bench

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"
)

// figure is one row of the table. Less is better.
type figure struct {
	name, unit string
	// peer is zero for a figure that stands alone.
	ours, peer float64
	// atMost bounds the ratio or, with no peer, ours. It is zero for a figure that has no target.
	atMost float64
}

var figures []figure

// report does not fail the benchmark on a miss, which would bury the table under a dump of the cluster.
func report(rows ...figure) { figures = append(figures, rows...) }

func TestMain(m *testing.M) {
	status := m.Run()
	if len(figures) == 0 {
		fmt.Println("Nothing was measured: no benchmark matched, or none finished.")
		os.Exit(1)
	}
	if missed := printTable(os.Stdout, figures); missed > 0 {
		fmt.Printf("\nTargets MISSED: %d\n", missed)
		status = 1
	}
	os.Exit(status)
}

func printTable(out io.Writer, rows []figure) (missed int) {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nfigure\timagevault\tpeer\tratio\tat most\ttarget")
	for _, f := range rows {
		judged, peer, ratio, limit, verdict := f.ours, "-", "-", fmt.Sprintf("%g %s", f.atMost, f.unit), "met"
		if f.peer != 0 {
			judged = f.ours / f.peer
			peer, ratio, limit = fmt.Sprintf("%.2f %s", f.peer, f.unit), fmt.Sprintf("%.3f", judged), fmt.Sprintf("%.2f", f.atMost)
		}
		switch {
		case f.atMost == 0:
			limit, verdict = "-", "-"
		case judged > f.atMost:
			verdict = "MISSED"
			missed++
		}
		fmt.Fprintf(table, "%s\t%.2f %s\t%s\t%s\t%s\t%s\n", f.name, f.ours, f.unit, peer, ratio, limit, verdict)
	}
	_ = table.Flush() // there is nowhere else to say so
	return missed
}

// samples are the times that one operation took.
type samples []time.Duration

// percentile is by nearest rank, in the given unit.
func (s samples) percentile(percent float64, unit time.Duration) float64 {
	rank := int(math.Ceil(percent * float64(len(s)) / 100))
	return float64(slices.Sorted(slices.Values(s))[rank-1]) / float64(unit)
}

// median is in seconds.
func (s samples) median() float64 { return s.percentile(50, time.Second) }

// interleave has two contenders take turns, so that both meet the same noise. They also take turns
// to go first. Each returns the time that counts, which leaves out its preparation.
func interleave(rounds int, ours, peer func() time.Duration) (oursTook, peerTook samples) {
	for round := range rounds {
		if round%2 == 0 {
			oursTook = append(oursTook, ours())
			peerTook = append(peerTook, peer())
		} else {
			peerTook = append(peerTook, peer())
			oursTook = append(oursTook, ours())
		}
	}
	return oursTook, peerTook
}
