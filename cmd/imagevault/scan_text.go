package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/scan"
)

// mostScanRows keeps each section short. JSON has every image.
const mostScanRows = 10

const saveFromNodes = "--set store.saveFromNodes.enabled=true"

type scanPage struct {
	statusPage
	report *scan.Report
}

func writeScan(out io.Writer, report *scan.Report, namespace string) error {
	p := scanPage{statusPage{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}, report}
	p.counts(namespace)
	if len(report.Images) == 0 {
		return p.Flush()
	}
	why := map[string]string{scan.ReasonSideLoaded: "side-loaded", scan.ReasonDigestDeleted: "tag moved, old image deleted"}
	scanSection(p, "Only on nodes: these go when their nodes do", "IMAGE\tWHY\tNODES\tUSED BY", report.In(scan.OnlyOnNodes), func(image scan.Image) {
		p.line(image.Reference, cmp.Or(why[image.Reason], "deleted upstream"), some(image.Nodes, 3), some(image.UsedBy, 1))
	})
	withUsers := func(image scan.Image) { p.line(image.Reference, some(image.UsedBy, 1)) }
	scanSection(p, "Lost: their registries do not have these, and no node runs them", "IMAGE\tUSED BY", report.In(scan.Lost), withUsers)
	scanSection(p, "Tag deleted: new pods cannot pull these, but what runs can still be saved", "IMAGE\tUSED BY", report.In(scan.TagDeleted), withUsers)
	scanSection(p, "Not valid references", "IMAGE\tUSED BY", report.In(scan.Invalid), func(image scan.Image) {
		p.line(fmt.Sprintf("%.80q", image.Reference), some(image.UsedBy, 1))
	})
	scanSection(p, "Could not check", "IMAGE\tWHY", byCause(report.In(scan.Unchecked)), func(images []scan.Image) {
		var names []string
		for _, image := range images {
			names = append(names, image.Reference)
		}
		p.line(some(names, 1), images[0].Message)
	})
	p.size()
	p.next()
	return p.Flush()
}

func scanSection[T any](p scanPage, title, header string, rows []T, write func(T)) {
	statusSection(p.statusPage, title, header, rows[:min(len(rows), mostScanRows)], write)
	if len(rows) > mostScanRows {
		p.line(fmt.Sprintf("and %d more, which -o json lists", len(rows)-mostScanRows))
	}
}

// some names the first few of a list.
func some(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// byCause groups the images of one registry that have the same reason.
func byCause(images []scan.Image) (groups [][]scan.Image) {
	places := map[[2]string]int{}
	for _, image := range images {
		cause := [2]string{image.Registry, image.Reason}
		if _, known := places[cause]; !known {
			places[cause] = len(groups)
			groups = append(groups, nil)
		}
		groups[places[cause]] = append(groups[places[cause]], image)
	}
	return groups
}

func (p scanPage) counts(namespace string) {
	subject := "The cluster"
	if namespace != "" {
		subject = "Namespace " + namespace
	}
	p.line(fmt.Sprintf("%s refers to %s.", subject, english.Plural(len(p.report.Images), "image", "")))
	for _, row := range []struct {
		state scan.State
		text  string
	}{
		{scan.Available, "can be pulled"}, {scan.OnlyOnNodes, "only on nodes"}, {scan.Lost, "lost"},
		{scan.TagDeleted, "with a deleted tag"}, {scan.Invalid, "not valid"}, {scan.Unchecked, "could not be checked"},
	} {
		if count := len(p.report.In(row.state)); count > 0 {
			p.line(fmt.Sprintf("%6d %s", count, row.text))
		}
	}
	var forbidden, failed []string
	for _, unread := range p.report.Unread {
		if unread.Forbidden {
			forbidden = append(forbidden, unread.What)
		} else {
			failed = append(failed, fmt.Sprintf("%s (%s)", unread.What, unread.Message))
		}
	}
	if len(forbidden) > 0 {
		p.line("Images may be missing, because you may not list " + some(forbidden, 6) + ".")
	}
	if len(failed) > 0 {
		p.line("Images may be missing, because these could not be read: " + some(failed, 1) + ".")
	}
}

func (p scanPage) size() {
	r := p.report
	p.line()
	if r.Bytes > 0 {
		p.line("A backup will take " + formatSize(r.Bytes) + ", with all platforms and each layer once.")
	}
	if r.Unmeasured == 0 {
		return
	}
	text := "The size of " + english.Plural(r.Unmeasured, "image", "") + " is not known"
	if r.Bytes > 0 {
		text = "That leaves out " + english.Plural(r.Unmeasured, "image", "") + " of unknown size"
	}
	if r.Metered > 0 {
		text += fmt.Sprintf(" (%d to spare a pull quota)", r.Metered)
	}
	if r.UnmeasuredBytes > 0 {
		text += ", for which nodes list " + formatSize(r.UnmeasuredBytes)
	}
	p.line(text + ".")
}

func (p scanPage) next() {
	fmt.Fprintln(p, "\nNext")
	step := func(text string) { p.line("- " + text) }
	locked, silent := sets.New[string](), sets.New[string]()
	for _, image := range p.report.In(scan.Unchecked) {
		switch {
		case image.Reason == scan.ReasonNoLogin, image.Reason == string(distribution.Unauthorized):
			locked.Insert(image.Registry)
		case image.Reason == string(distribution.Unreachable) && len(image.Nodes) > 0:
			silent.Insert(image.Registry)
		}
	}
	if len(locked) > 0 {
		step("Add credentials for " + some(sets.List(locked), 3) + " with docker login, and scan again.")
	}
	if len(p.report.In(scan.Lost))+len(p.report.In(scan.TagDeleted)) > 0 {
		step("Push the lost images and tags again, or change the workloads that name them.")
	}
	if len(p.report.In(scan.OnlyOnNodes)) > 0 {
		step("Keep those nodes and their pods running until their images are saved.")
		step("Install imagevault with " + saveFromNodes + ", which saves images from nodes too: see docs/nodes.md.")
		return
	}
	step("Install imagevault, which then backs up these images and every new one: see docs/install.md.")
	if len(silent) > 0 {
		step("If " + sets.List(silent)[0] + " is gone for good, add " + saveFromNodes + " to save its images from nodes: see docs/nodes.md.")
	}
}
