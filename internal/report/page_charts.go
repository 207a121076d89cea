package report

import (
	"fmt"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/store"
)

// maxBars is how many bars a chart shows at first.
const maxBars = 8

func registriesCard(registries []*group) g.Node {
	return card("registries", "What if a registry vanishes?",
		h.P(muted("Backed-up images can be restored. The others are at risk.")),
		chart("chart", registries, "No images are in use.", func(registry *group) g.Node {
			return h.Li(groupLine("registry", registry),
				g.If(len(registry.Exposed) > 0, h.Small(g.Textf("Workloads at risk: %s.", registry.ExposedSummary()))),
				g.If(registry.LastCopies > 0, h.Small(g.Textf("It has already lost %s that the backup still has.", plural(registry.LastCopies, "image")))),
			)
		}),
	)
}

func namespacesCard(namespaces []*group) g.Node {
	return card("namespaces", "Coverage by namespace",
		h.P(muted("An image counts in each namespace that uses it.")),
		chart("chart", namespaces, "No images are in use.", func(namespace *group) g.Node { return h.Li(groupLine("namespace", namespace)) }),
	)
}

func sizesCard(sizes []size, usage *store.Usage) g.Node {
	about := "Each stored image counts in full, in every namespace that uses it. A store keeps a shared layer only once, so these add up to more than it takes."
	if usage != nil {
		about += fmt.Sprintf(" The store that was read takes %s for %s, after deduplicating %s.",
			formatSize(usage.Stored), plural(usage.Images, "image"), formatSize(usage.Saved))
	}
	return card("sizes", "Size by namespace", h.P(muted(about)),
		chart("chart sizes", sizes, "No image in use is stored.", func(s size) g.Node {
			return h.Li(
				h.Span(g.Text(s.Namespace)),
				h.SVG(h.Class("bar"), h.Aria("hidden", "true"), rect(s.Width)),
				h.Span(h.Class("figure"), g.Text(formatSize(s.Bytes))),
			)
		}),
	)
}

func chart[T any](class string, items []T, ifEmpty string, line func(T) g.Node) g.Node {
	return folded(items, maxBars, func(items []T) g.Node {
		return h.Ul(h.Class(class), g.Map(items, line), g.If(len(items) == 0, h.Li(muted(ifEmpty))))
	})
}

// groupLine links to the list of images, where the control with the ID filter selects the group.
func groupLine(filter string, of *group) g.Node {
	risk := g.Text("None at risk")
	if of.AtRisk() > 0 {
		risk = h.Strong(g.Text(number(of.AtRisk()) + " at risk"))
	}
	return g.Group{
		h.A(h.Href("#images"), h.Data("filter", filter), h.Data("value", of.Name), g.Text(of.Name)),
		h.Span(h.Class("risk"), risk),
		bar(*of),
		h.Span(h.Class("figure"), g.Textf("%s of %s", number(of.BackedUp), number(of.Images))),
	}
}

func bar(of group) g.Node {
	label := fmt.Sprintf("%d backed up, %d without a policy, %d not backed up", of.BackedUp, of.NotSelected, of.Missing)
	return h.SVG(h.Class("bar"), h.Role("img"), h.Aria("label", label),
		g.Map(of.Segments(), func(s segment) g.Node { return rect(s.Width, h.Class(string(s.State)), g.Attr("x", percent(s.Start))) }))
}

func legend(total coverage.Tally) g.Node {
	entry := func(state coverage.State, count int, meaning string) g.Node {
		return h.Li(h.SVG(h.Aria("hidden", "true"), rect(100, h.Class(string(state)))), h.Strong(g.Text(number(count))), g.Text(" "+meaning))
	}
	return h.Ul(h.Class("legend"),
		entry(coverage.BackedUp, total.BackedUp, "backed up"),
		entry(coverage.NotSelected, total.NotSelected, "selected by no policy"),
		entry(coverage.Missing, total.Missing, "missing from the backup"),
	)
}

func rect(width float64, attributes ...g.Node) g.Node {
	return g.El("rect", g.Group(attributes), h.Width(percent(width)), h.Height("100%"))
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", share) }
