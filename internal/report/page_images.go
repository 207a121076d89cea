package report

import (
	"strings"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/imagevault/imagevault/internal/coverage"
)

// space keeps the words of two elements apart in a row's text, which the search reads.
var space = g.Text(" ")

func imagesCard(rows []row, registries, namespaces []*group) g.Node {
	const hint = "Search images, digests and workloads"
	option := func(value, label string) g.Node { return h.Option(h.Value(value), g.Text(label)) }
	filter := func(id, label string, options g.Node) g.Node {
		return h.Select(h.ID(id), h.Aria("label", label), option("", "Any "+id), options)
	}
	named := func(each *group) g.Node { return option(each.Name, each.Name) }
	return card("images", "Images",
		h.Search(
			h.Input(h.ID("query"), h.Type("search"), h.Placeholder(hint), h.Aria("label", hint), h.AutoComplete("off"), h.SpellCheck("false")),
			filter("state", "State", g.Map(kinds, func(k kind) g.Node { return option(k.Value, k.Label) })),
			filter("registry", "Registry", g.Map(registries, named)),
			filter("namespace", "Namespace", g.Map(namespaces, named)),
		),
		h.P(h.ID("count"), h.Class("muted"), h.Role("status")),
		h.Table(
			h.THead(h.Tr(g.Map([]string{"State", "Image", "Stored in", "Used by"}, func(title string) g.Node { return h.Th(g.Text(title)) }))),
			h.TBody(g.Map(rows, imageRow)),
		),
		h.Button(h.ID("all"), h.Type("button"), g.Attr("hidden"), g.Text("Show all")),
	)
}

func imageRow(r row) g.Node {
	return h.Tr(
		h.Data("state", r.Kind.Value), h.Data("registry", r.Origin), h.Data("namespace", strings.Join(r.Namespaces, " ")),
		h.Data("digests", strings.Join(knownDigests(r.Image), " ")), g.If(r.Hidden, g.Attr("hidden")),
		h.Td(icon(r.Kind.Tone), space, g.Text(r.Kind.Label), space),
		h.Td(
			h.B(g.Text(r.Name)), space,
			g.If(len(r.Digests) > 0, h.Small(g.Map(r.Digests, func(d string) g.Node { return g.Textf("%.19s ", d) }))),
			g.Map(r.Gaps, func(gap coverage.Gap) g.Node {
				return h.Small(g.If(gap.RunningDigest != "", g.Textf("Runs as %.19s. ", gap.RunningDigest)), g.Text(gap.Cause), space)
			}),
			g.If(r.LastCopy != "", h.Small(h.Em(g.Text("Last copy")), space, g.Text(r.LastCopy), space)),
		),
		h.Td(g.Map(r.Copies, copyLine)),
		h.Td(folded(r.Uses, 3, func(uses []coverage.Use) g.Node { return g.Map(uses, useLine) })),
	)
}

func copyLine(c coverage.Copy) g.Node {
	if !c.Stored {
		return nil
	}
	checked := "Not read back yet"
	if !c.VerifiedAt.IsZero() {
		checked = "Read back " + c.VerifiedAt.Format("2 Jan 2006")
	}
	return h.Div(
		g.Text(strings.Join(append([]string{c.Store}, c.Replicas...), ", ")), space, h.Span(muted(formatSize(c.Size))), space,
		h.Small(g.Text(checked), g.If(c.Missing != "", g.Text(", without "+c.Missing))), space,
	)
}

func useLine(use coverage.Use) g.Node {
	return h.Div(
		g.If(use.Namespace != "", h.Span(muted(use.Namespace+"/"))), g.Text(use.Workload), space,
		g.If(use.Pods > 0, h.Span(h.Class("muted pods"), g.Text(plural(use.Pods, "pod")), space)),
	)
}
