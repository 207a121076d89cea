package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize/english"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/coverage"
)

// statusPage aligns the cells of consecutive lines.
type statusPage struct{ *tabwriter.Writer }

func writeStatus(out io.Writer, report statusReport, wide bool) error {
	page := statusPage{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	page.summary(report.Coverage)
	statusSection(page, "", "NAMESPACE\tIMAGES\tBACKED UP\tMISSING\tNOT SELECTED", report.Namespaces, func(n coverage.NamespaceTally) {
		page.line(n.Namespace, n.Images, n.BackedUp, n.Missing, n.NotSelected)
	})
	page.heldBack(report.HeldBack)
	statusSection(page, "Not backed up", "", report.Gaps, page.gap)
	statusSection(page, "Not backed up, and in no pod now", "", report.WithoutPods.Gaps, page.gap)
	statusSection(page, "Recently denied: a pod or a change was held back for these, but no workload was found that waits for them",
		"IMAGE\tSTORE\tREASON\tDENIED AT\tCLUSTERIMAGE", report.RecentlyDenied, func(d coverage.DeniedImage) {
			page.line(d.Image, d.Store, d.Reason, d.DeniedAt.Format(time.RFC3339), d.ClusterImage)
		})
	statusSection(page, "Last copies: their registries no longer offer these", "IMAGE\tSTORE\tREASON", report.LastCopies, func(c coverage.LastCopy) {
		page.line(c.Image, c.Store, c.Reason)
	})
	statusSection(page, "Stored in part: their registries or nodes did not have the rest", "IMAGE\tSTORE\tMISSING", report.Partial, func(p coverage.PartialImage) {
		page.line(p.Image, p.Store, p.Missing)
	})
	statusSection(page, "Rescued: these use the stored copy", "NAMESPACE\tWORKLOAD\tPODS\tIMAGE", report.Rescued, func(r coverage.RescuedWorkload) {
		page.line(r.Namespace, r.Workload, r.Pods, r.Image)
	})
	statusSection(page, "Open bypasses", "NAMESPACE\tUNTIL\tREASON", report.Bypasses, page.bypass)
	page.bytes(report, wide)
	return page.Flush()
}

func statusSection[T any](page statusPage, title, header string, rows []T, write func(T)) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(page, "\n%s\n", strings.TrimSpace(title+"\n"+header))
	for _, row := range rows {
		write(row)
	}
}

// line prints a row. It blanks out control characters, so that text from a tenant or a registry can
// neither steer the terminal nor forge a line.
func (p statusPage) line(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = strings.Map(func(r rune) rune {
			if unicode.IsPrint(r) {
				return r
			}
			return ' '
		}, fmt.Sprint(cell))
	}
	fmt.Fprintln(p, strings.Join(texts, "\t"))
}

func (p statusPage) summary(c *coverage.Coverage) {
	fmt.Fprintf(p, "Images in use that are backed up: %d of %d.\n", c.Total.BackedUp, c.Total.Images)
	if total := c.WithoutPods.Total; total.Images > 0 {
		fmt.Fprintf(p, "Images without a pod that are backed up: %d of %d.\n", total.BackedUp, total.Images)
	}
	workloads := sets.New[string]() // a workload has a row for each reason
	for _, held := range c.HeldBack {
		workloads.Insert(held.Namespace + "/" + held.Workload)
	}
	if len(workloads) > 0 {
		fmt.Fprintf(p, "Workloads that imagevault is holding back: %d.\n", len(workloads))
	}
	for _, warning := range coverage.Warnings(c) {
		p.line(warning)
	}
}

// heldBack puts the messages below the table, because they are too long for a column.
func (p statusPage) heldBack(workloads []coverage.HeldBackWorkload) {
	statusSection(p, "Held back", "NAMESPACE\tWORKLOAD\tPODS\tREASON\tWAITS FOR", workloads, func(held coverage.HeldBackWorkload) {
		p.line(held.Namespace, held.Workload, held.Pods, held.Reason, cmp.Or(strings.Join(held.Images, ", "), "-"))
	})
	for _, held := range workloads {
		if held.Message != "" {
			p.line(fmt.Sprintf("%s in %s: %s", held.Workload, held.Namespace, held.Message))
		}
	}
}

func (p statusPage) gap(gap coverage.Gap) {
	p.line(strings.TrimSuffix(gap.Image+"@"+gap.RunningDigest, "@"))
	if len(gap.Workloads) > 0 {
		p.line("  named by:", some(gap.Workloads, 5))
	} else {
		p.line("  used in:", some(gap.Namespaces, 5))
	}
	if gap.Store != "" {
		p.line("  store:", gap.Store)
	}
	p.line("  cause:", gap.Reason+": "+gap.Cause)
	p.line("  cure:", gap.Cure)
}

func (p statusPage) bypass(bypass coverage.OpenBypass) {
	until := bypass.Expires.Format(time.RFC3339)
	if bypass.Overdue {
		until += " (overdue)"
	}
	p.line(bypass.Namespace, until, bypass.Reason)
}

// bytes lists the repositories only on request, since they would push the problems off the screen.
func (p statusPage) bytes(report statusReport, wide bool) {
	switch {
	case report.Store != nil:
		fmt.Fprintln(p, "\nIn the store: a layer that repositories share counts in each, and once in the total; SAVED is what deduplication avoids")
		fmt.Fprintln(p, "REPOSITORY\tIMAGES\tSTORED\tSAVED")
		for _, usage := range append(report.Store.Repositories, report.Store.Total) {
			p.line(cmp.Or(usage.Repository, "total"), usage.Images, formatSize(usage.Stored), formatSize(usage.Saved))
		}
	case wide:
		statusSection(p, "Exported: SIZE counts a shared layer once for each image; --store gives the bytes after deduplication",
			"REPOSITORY\tSTORE\tIMAGES\tSIZE", report.Exported, func(r coverage.RepositorySize) {
				p.line(r.Repository, r.Store, r.Images, formatSize(r.Size))
			})
	case len(report.Exported) > 0:
		var total coverage.RepositorySize
		for _, each := range report.Exported {
			total.Images += each.Images
			total.Size += each.Size
		}
		fmt.Fprintf(p, "\nExported: %s, %s before deduplication. To list the repositories, add -o wide.\n", english.Plural(total.Images, "image", ""), formatSize(total.Size))
	}
}
